// The people and programs that run the service.

import { call } from "../lib/api.js";
import { visit } from "../lib/visit.js";
import { action } from "../ui/actions.js";
import { showSecrets } from "../ui/dialogs.js";
import { choice, field } from "../ui/fields.js";
import { card, chip, code, heading, notice, paragraph, quiet, time } from "../ui/layout.js";
import { PAGE_ROWS, pagedTable } from "../ui/tables.js";

/** @type {Columns<Api["OperatorView"]>} */
const COLUMNS = {
  Name: ({ name }) => name,
  Role: ({ role }) => chip(role),
  Key: ({ hint }) => code(hint),
  "Last used": ({ lastUsedAt }) => time(lastUsedAt) ?? quiet("Never"),
  Action: (operator) => (operator.revokedAt ? chip("revoked") : revokeAction(operator)),
};

export const operatorsPage = () => [
  heading("Operators", createAction()),
  card(
    null,
    pagedTable({
      label: "Operators",
      columns: COLUMNS,
      load: (before) => call("GET /v1/admin/operators", { query: { before, limit: PAGE_ROWS } }),
      ifEmpty: "There are no operators.",
    }),
  ),
];

const createAction = () =>
  action({
    route: "POST /v1/admin/operators",
    label: "Add an operator",
    title: "Add an operator",
    confirm: "Add",
    primary: true,
    ask: () => [
      field("Name", "name", { required: true, hint: "One for each person or program." }),
      choice("Role", "role", "support", [
        ["viewer", "Viewer: figures, and no addresses"],
        ["support", "Support: all mail, but no content"],
        ["admin", "Admin: everything"],
      ]),
    ],
    async run({ name, role }) {
      const made = await call("POST /v1/admin/operators", { body: { name, role } });
      showSecrets(`The key of ${made.name}`, { Key: made.key });
    },
  });

/** @param {Api["OperatorView"]} operator */
const revokeAction = ({ id, name }) =>
  action({
    route: "DELETE /v1/admin/operators/{operator}",
    label: "Revoke",
    of: name,
    title: `Revoke the key of ${name}?`,
    danger: true,
    repeatable: true,
    ask: () => [
      paragraph("What they did stays on record."),
      id === visit.caller?.operator?.id && notice("warn", "This is you. You will be signed out."),
    ],
    async run() {
      await call("DELETE /v1/admin/operators/{operator}", { path: { operator: id } });
      return `Revoked the key of ${name}.`;
    },
  });
