// The account's API keys.

import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { fieldError } from "../lib/errors.js";
import { visit } from "../lib/visit.js";
import { action } from "../ui/actions.js";
import { showSecrets } from "../ui/dialogs.js";
import { checkbox, checkboxes, field, listField } from "../ui/fields.js";
import {
  card,
  chip,
  code,
  disclosure,
  heading,
  notice,
  paragraph,
  quiet,
  time,
} from "../ui/layout.js";
import { PAGE_ROWS, pagedTable } from "../ui/tables.js";

/** @typedef {Api["KeyView"]} Key */

/** @param {Key} key */
function statusOf({ revokedAt, expiresAt }) {
  if (revokedAt) return "revoked";
  return expiresAt && Date.parse(expiresAt) <= Date.now() ? "expired" : "active";
}

/** @param {Key} key */
const isOwn = (key) => key.id === visit.caller?.keyId;

/** @type {Columns<Key>} */
const COLUMNS = {
  Name: (key) => [key.name, " ", isOwn(key) && chip("signed in"), h("div", {}, code(key.hint))],
  Status: (key) => [
    chip(statusOf(key)),
    key.expiresAt && !key.revokedAt && h("div", {}, quiet("until ", time(key.expiresAt))),
  ],
  Scopes: ({ id, scopes }) =>
    scopes.length > 3
      ? disclosure({ key: id, summary: `${scopes.length} scopes` }, scopes.join(", "))
      : scopes.join(", "),
  "Tied to": ({ streams, domains }) => [...(streams ?? []), ...(domains ?? [])].join(", "),
  "Last used": (key) => time(key.lastUsedAt) ?? quiet("Never"),
  Action: (key) => statusOf(key) === "active" && revokeAction(key),
};

export const keysPage = () => [
  heading("API keys", createAction()),
  card(
    null,
    pagedTable({
      label: "Keys",
      columns: COLUMNS,
      load: (before) => call("GET /v1/api-keys", { query: { before, limit: PAGE_ROWS } }),
      ifEmpty: "There are no keys.",
    }),
  ),
];

/** @param {Key} key */
const revokeAction = (key) =>
  action({
    route: "DELETE /v1/api-keys/{key}",
    label: "Revoke",
    of: key.name,
    title: `Revoke the key ${key.name}?`,
    danger: true,
    repeatable: true,
    ask: () => [
      paragraph("Whatever uses it stops working within a second."),
      isOwn(key) && notice("warn", "You are signed in with this key, and will be signed out."),
    ],
    async run() {
      await call("DELETE /v1/api-keys/{key}", { path: { key: key.id } });
      return `Revoked ${key.name}.`;
    },
  });

function createAction() {
  const scopes = visit.caller?.scopes ?? [];
  const hint = "With commas. Leave it blank for all.";
  return action({
    route: "POST /v1/api-keys",
    label: "Create a key",
    title: "Create an API key",
    confirm: "Create",
    primary: true,
    ask: () => [
      field("Name", "name", { required: true, hint: "Such as the application that will use it." }),
      checkboxes(
        "Scopes",
        "scopes",
        scopes.filter((scope) => scope === "emails:send"),
        scopes,
      ),
      listField("Only these streams", "streams", visit.caller?.streams ?? [], { hint }),
      listField("Only these domains", "domains", visit.caller?.domains ?? [], { hint }),
      field("Expires", "expiresAt", { hint: "Such as 90d or 2030-01-31. It may be blank." }),
      checkbox("Make credentials for an Amazon SES client", "ses"),
    ],
    async run({ name, scopes, streams, domains, expiresAt, ses }) {
      if (!scopes.length) throw fieldError("scopes", "Choose at least one.");
      const ties = {
        streams: streams.length ? streams : null,
        domains: domains.length ? domains : null,
      };
      const body = { name, scopes, ses, expiresAt: expiresAt || null, ...ties };
      const made = await call("POST /v1/api-keys", { body });
      showSecrets(
        `The key ${made.name}`,
        { [ses ? "Access key id" : "Key"]: made.key, "Secret access key": made.secretAccessKey },
        [
          made.expiresAt && paragraph("It expires at ", time(made.expiresAt), "."),
          made.warnings.map((warning) => notice("warn", warning)),
        ],
      );
    },
  });
}
