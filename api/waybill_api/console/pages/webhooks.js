// Webhook endpoints.

import { call, everyRow } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { fieldError } from "../lib/errors.js";
import { counted } from "../lib/format.js";
import { visit } from "../lib/visit.js";
import { watch } from "../lib/watch.js";
import { action } from "../ui/actions.js";
import { showSecrets } from "../ui/dialogs.js";
import { checkboxes, choice, field } from "../ui/fields.js";
import {
  card,
  chip,
  disclosure,
  empty,
  heading,
  notice,
  paragraph,
  quiet,
  time,
  tools,
} from "../ui/layout.js";
import { table } from "../ui/tables.js";
import { outbox } from "./outbox.js";

/** @typedef {Api["WebhookView"]} Endpoint */

const HOUR_MS = 3_600_000;

/** @type {Columns<Endpoint>} */
const COLUMNS = {
  Status: ({ status }) => chip(status),
  URL: ({ url, failingSince }) => [
    url,
    failingSince && h("div", { class: "over" }, "Failing since ", time(failingSince)),
  ],
  Events: ({ eventTypes, format }) =>
    quiet(
      eventTypes.length > 6 ? `${eventTypes.length} types` : eventTypes.join(", "),
      format !== "waybill" && ` (as ${format})`,
    ),
  Actions: (endpoint) =>
    tools(
      editAction(endpoint),
      endpoint.status === "active" && replayAction(endpoint),
      switchAction(endpoint),
      rotateAction(endpoint),
      deleteAction(endpoint),
    ),
};

/** @param {PageAddress} address */
export function webhooksPage({ query }) {
  const endpoints = watch(() =>
    everyRow((before) => call("GET /v1/webhooks", { query: { before } })),
  );
  /** @param {Endpoint[]} rows */
  const draw = (rows) =>
    rows.length
      ? table("Endpoints", COLUMNS, rows)
      : empty("There are no endpoints. Add one, and it is told of events as they happen.");
  return [
    heading("Webhooks", addAction()),
    card("Endpoints", endpoints.view(draw)),
    card("Outbox", outbox(query)),
  ];
}

/**
 * @param {Endpoint} [endpoint]
 * @returns {Promise<Child>}
 */
async function eventFields(endpoint) {
  const types = await call("GET /v1/webhooks/event-types");
  const own = types.formats[endpoint?.format ?? ""];
  const chosen = endpoint?.eventTypes ?? [];
  const ofAccount = chosen.filter((type) => types.account.includes(type));
  const ofMessages = chosen.filter((type) => !ofAccount.includes(type));
  const hint = !endpoint && "With none chosen, it gets them all.";
  const isTied = visit.caller?.streams || visit.caller?.domains;
  return [
    checkboxes("Message events", "eventTypes", ofMessages, own ?? types.message, hint),
    !own &&
      !isTied &&
      disclosure(
        { key: `events ${endpoint?.id}`, summary: "More events", open: ofAccount.length > 0 },
        checkboxes("Account events", "eventTypes", ofAccount, types.account),
      ),
  ];
}

/** @param {Api["WebhookWithSecret"]} endpoint */
const showSecret = ({ url, signingSecret, verificationKey }) =>
  showSecrets(`The signing secret of ${url}`, {
    Secret: signingSecret,
    "Verification key": verificationKey,
  });

const addAction = () =>
  action({
    route: "POST /v1/webhooks",
    label: "Add an endpoint",
    title: "Add a webhook endpoint",
    confirm: "Add",
    primary: true,
    ask: async () => [
      field("URL", "url", { type: "url", required: true, placeholder: "https://" }),
      choice("Format", "format", "waybill", ["waybill", "resend", "sendgrid"]),
      await eventFields(),
    ],
    run: async ({ url, format, eventTypes }) =>
      showSecret(await call("POST /v1/webhooks", { body: { url, format, eventTypes } })),
  });

/** @param {Endpoint} endpoint */
const editAction = (endpoint) =>
  action({
    route: "PATCH /v1/webhooks/{webhook}",
    label: "Edit",
    of: endpoint.url,
    title: "Edit the endpoint",
    confirm: "Save",
    repeatable: true,
    onlyEdits: true,
    ask: async () => [
      field("URL", "url", { type: "url", required: true, value: endpoint.url }),
      await eventFields(endpoint),
    ],
    async run({ url, eventTypes }) {
      if (eventTypes?.length === 0) throw fieldError("eventTypes", "Choose at least one.");
      const options = { path: { webhook: endpoint.id }, body: { url, eventTypes } };
      return `Saved ${(await call("PATCH /v1/webhooks/{webhook}", options)).url}.`;
    },
  });

/** @param {string} webhook */
async function whatExpires(webhook) {
  const { waiting } = await call("GET /v1/webhooks/{webhook}", { path: { webhook } });
  if (!waiting) return paragraph("No call is waiting, so none expires.");
  return notice("warn", `${counted(waiting, "waiting call")} will expire.`);
}

/** @param {Endpoint} endpoint */
function switchAction({ id, url, status }) {
  const isActive = status === "active";
  const label = isActive ? "Disable" : "Enable";
  return action({
    route: "PATCH /v1/webhooks/{webhook}",
    label,
    of: url,
    title: `${label} ${url}?`,
    danger: isActive,
    repeatable: true,
    ask: async () => [
      isActive && (await whatExpires(id)),
      paragraph("Events that happen while it is disabled are sent only if you replay them."),
    ],
    async run() {
      const changed = await call("PATCH /v1/webhooks/{webhook}", {
        path: { webhook: id },
        body: { status: isActive ? "disabled" : "active" },
      });
      return `${url} is ${changed.status}.`;
    },
  });
}

/** @param {Endpoint} endpoint */
const replayAction = ({ id, url }) =>
  action({
    route: "POST /v1/outbox/replay",
    label: "Replay",
    of: url,
    title: `Send events to ${url} again?`,
    ask: () =>
      choice("Those of the last", "since", "24", [
        ["1", "Hour"],
        ["24", "Day"],
        ["168", "Week"],
      ]),
    async run({ since }) {
      const body = { endpointId: id, since: new Date(Date.now() - since * HOUR_MS).toISOString() };
      const { enqueued } = await call("POST /v1/outbox/replay", { body });
      return `Queued ${counted(enqueued, "call")} again.`;
    },
  });

/** @param {Endpoint} endpoint */
const rotateAction = ({ id, url }) =>
  action({
    route: "POST /v1/webhooks/{webhook}/rotate-secret",
    label: "Rotate",
    of: url,
    title: `Make a new signing secret for ${url}?`,
    ask: () => paragraph("For one day, calls are signed with both the old and the new secret."),
    run: async () =>
      showSecret(
        await call("POST /v1/webhooks/{webhook}/rotate-secret", { path: { webhook: id } }),
      ),
  });

/** @param {Endpoint} endpoint */
const deleteAction = ({ id, url }) =>
  action({
    route: "DELETE /v1/webhooks/{webhook}",
    label: "Delete",
    of: url,
    title: `Delete ${url}?`,
    danger: true,
    ask: () => whatExpires(id),
    async run() {
      await call("DELETE /v1/webhooks/{webhook}", { path: { webhook: id } });
      return `Deleted ${url}.`;
    },
  });
