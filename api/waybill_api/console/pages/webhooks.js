// Endpoints, the outbox, and one outbox message with its attempts.

import { get, send } from "../lib/api.js";
import { h, put } from "../lib/dom.js";
import { duration, words } from "../lib/format.js";
import { action, choice, field, filters, form } from "../ui/forms.js";
import { card, chip, copyable, empty, heading, loaded, messageLink, notice, quiet, time } from "../ui/layout.js";
import { pagedTable, table } from "../ui/tables.js";

const DAY_MS = 86_400_000;

const secretNotice = ({ signingSecret }) =>
  notice("good", h("p", {}, "Store the signing secret. It is shown only now."), copyable(signingSecret));

const queuedNotice = ({ enqueued }) => notice("good", `Deliveries queued again: ${enqueued}.`);

export function webhooksPage({ query }) {
  const [list, outcome] = [h("div"), h("div")];
  const change = (method, path, body, question) => async () => {
    if (question && !confirm(question)) return null;
    const result = await send(method, path, body);
    draw();
    return result?.signingSecret ? secretNotice(result) : result?.enqueued != null && queuedNotice(result);
  };
  const tools = ({ id, status }) => h("div", { class: "tools" },
    status === "active"
      ? [
        action("Replay a day", outcome, change("POST", "outbox/replay",
          { endpointId: id, since: new Date(Date.now() - DAY_MS) }, "Send the last 24 hours' events again?")),
        action("Disable", outcome, change("PATCH", `webhooks/${id}`, { status: "disabled" })),
      ]
      : action("Enable", outcome, change("PATCH", `webhooks/${id}`, { status: "active" })),
    action("Rotate", outcome, change("POST", `webhooks/${id}/rotate-secret`, null, "Make a new signing secret?")),
    action("Delete", outcome, change("DELETE", `webhooks/${id}`, null, "Delete this endpoint?")));
  const draw = () => put(list, pagedTable({
    Status: (hook) => chip(hook.status),
    URL: (hook) => [hook.url, hook.failingSince && h("div", { class: "over" }, "Failing since ", time(hook.failingSince))],
    Events: ({ eventTypes }) => quiet(eventTypes.length > 6 ? `${eventTypes.length} types` : eventTypes.join(", ")),
    Actions: tools,
  }, (before) => get("webhooks", { before }), "There are no endpoints. Add one, and it is told of events as they happen."));
  const add = async ({ url, types }, element) => {
    const created = await send("POST", "webhooks", { url, eventTypes: words(types) });
    element.reset();
    draw();
    return secretNotice(created);
  };
  draw();
  return [
    heading("Webhooks"),
    form("Add endpoint", [
      field("URL", { name: "url", type: "url", required: true, placeholder: "https://" }),
      field("Events, or blank for all", { name: "types", placeholder: "delivered, bounced" }),
    ], add),
    outcome,
    card("Endpoints", list),
    card("Outbox",
      filters("webhooks", [
        choice("Status", "status", query.status, [["", "Any"], "pending", "dispatched", "expired"]),
        field("Event", { name: "type", value: query.type }),
      ]),
      pagedTable({
        Time: (item) => time(item.createdAt),
        Status: (item) => chip(item.status),
        Event: (item) => h("a", { href: `#/webhooks/${item.id}` }, item.type),
        To: ({ data }) => data.message?.to,
        Attempts: (item) => String(item.attemptNumber),
      }, (cursor) => get("outbox/messages", { ...query, cursor, limit: 25 }), "Nothing is in the outbox.")),
  ];
}

export const outboxPage = ({ id }) =>
  loaded(async () => {
    const [item, hooks] = await Promise.all([get(`outbox/messages/${id}`), get("webhooks")]);
    const [attempts, outcome] = [h("div"), h("div")];
    const draw = () => loaded(async () => {
      const { data } = await get(`outbox/messages/${id}/attempts`);
      return data.length ? table({
        Time: (call) => time(call.at),
        Attempt: (call) => [String(call.attemptNumber), call.replayOf && quiet(" replay")],
        Status: (call) => chip(call.status),
        Endpoint: (call) => hooks.data.find((hook) => hook.id === call.endpointId)?.url ?? quiet("deleted"),
        Answer: (call) => call.error ?? `HTTP ${call.responseCode}`,
        Latency: (call) => duration(call.latencyMs),
      }, data).element : empty("There has been no attempt yet.");
    }, attempts);
    const replay = async () => {
      const result = await send("POST", "outbox/replay", { messageId: id });
      setTimeout(draw, 1000);
      return queuedNotice(result);
    };
    return [
      heading(`Webhook: ${item.type}`,
        item.data.message && messageLink(item.data.message.id, "See the message"), action("Replay", outcome, replay)),
      outcome,
      card("Attempts", draw()),
      card("Payload", h("pre", { tabindex: 0 }, JSON.stringify(item.data, null, 2))),
    ];
  });
