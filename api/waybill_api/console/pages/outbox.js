// The webhook outbox, and one of its messages with every call.

import { call, everyRow } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { counted, duration } from "../lib/format.js";
import { href, may } from "../lib/visit.js";
import { watch } from "../lib/watch.js";
import { action } from "../ui/actions.js";
import { checkbox, choice, listField } from "../ui/fields.js";
import { filters } from "../ui/forms.js";
import {
  card,
  chip,
  code,
  empty,
  heading,
  link,
  messageLink,
  paragraph,
  preformatted,
  quiet,
  time,
} from "../ui/layout.js";
import { PAGE_ROWS, pagedTable, table } from "../ui/tables.js";

/** @param {Api["OutboxView"]} item */
const mailOf = (item) => /** @type {Loose | null} */ (item.data.message);

/** @param {Api["CallView"]} attempt */
const answer = ({ error, responseCode, responseBody }) => [
  h("div", { class: error ? "over" : null }, error ?? `HTTP ${responseCode}`),
  responseBody && code(responseBody),
];

/**
 * The API's `dispatched` means only that no call is left to make.
 * @param {Api["OutboxView"]} item
 */
function stateOf({ status, failure }) {
  if (!failure || status === "expired") return status;
  return status === "pending" ? "retrying" : "failed";
}

/** @param {URLSearchParams} query */
export function outbox(query) {
  const wanted = {
    status: query.get("status"),
    type: query.getAll("type"),
    failed: query.get("failed"),
    limit: PAGE_ROWS,
  };
  /** @param {string | null} cursor */
  async function load(cursor) {
    const page = await call("GET /v1/outbox/messages", { query: { ...wanted, cursor } });
    return { data: page.items, nextCursor: page.nextCursor };
  }
  return [
    filters([
      choice("Status", "status", wanted.status, [["", "Any"], "pending", "dispatched", "expired"]),
      listField("Events", "type", wanted.type),
      checkbox("Only failures", "failed", { checked: wanted.failed === "true" }),
    ]),
    pagedTable({
      label: "Outbox",
      load,
      columns: {
        Time: (item) => time(item.createdAt),
        Status: (item) => chip(stateOf(item)),
        Event: (item) => link(href(`webhooks/${item.id}`), item.type),
        To: (item) => mailOf(item)?.to,
        Attempts: (item) => item.attemptNumber,
        Failure: ({ failure }) => failure && answer(failure),
      },
      ifEmpty: query.size ? "Nothing matches these filters." : "Nothing is in the outbox.",
    }),
  ];
}

/** @param {PageAddress} address */
export async function outboxMessagePage({ id }) {
  const path = { event: id };
  const read = () =>
    Promise.all([
      call("GET /v1/outbox/messages/{event}", { path }),
      call("GET /v1/outbox/messages/{event}/attempts", { path }),
      everyRow((before) => call("GET /v1/webhooks", { query: { before } })),
    ]);
  const replay = () =>
    action({
      route: "POST /v1/outbox/replay",
      label: "Replay",
      title: "Send this event again?",
      ask: () => paragraph("It goes to every active endpoint that subscribes to its type."),
      async run() {
        const { enqueued } = await call("POST /v1/outbox/replay", { body: { messageId: id } });
        return `Queued ${counted(enqueued, "call")} again.`;
      },
    });
  return watch(read, { every: 3000, known: await read() }).view(([item, calls, endpoints]) => {
    /** @type {Columns<Api["CallView"]>} */
    const columns = {
      Time: ({ at }) => time(at),
      Attempt: ({ attemptNumber, replayOf }) => [attemptNumber, replayOf && quiet(" replay")],
      Status: ({ status }) => chip(status),
      Endpoint: ({ endpointId }) => endpoints.find(({ id }) => id === endpointId)?.url ?? "Deleted",
      Answer: answer,
      Latency: ({ latencyMs }) => duration(latencyMs),
    };
    const mail = may("GET /v1/messages/{message}") && mailOf(item);
    const attempts = calls.data.length
      ? table("Attempts", columns, calls.data)
      : empty("There has been no attempt yet.");
    return [
      heading(
        `Webhook: ${item.type}`,
        chip(stateOf(item)),
        mail && messageLink(mail.id, "See the message"),
        replay(),
      ),
      card("Attempts", attempts),
      card("Payload", preformatted(JSON.stringify(item.data, null, 2))),
    ];
  });
}
