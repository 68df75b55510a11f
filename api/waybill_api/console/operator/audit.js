// What operators, and commands on the server, have done.

import { addressOf } from "../lib/address.js";
import { call, everyRow } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { midnight } from "../lib/format.js";
import { checkbox, choice, field } from "../ui/fields.js";
import { filters } from "../ui/forms.js";
import { card, chip, code, heading, link, quiet, time } from "../ui/layout.js";
import { PAGE_ROWS, pagedTable } from "../ui/tables.js";

/** @type {Columns<Api["ActionView"]>} */
const COLUMNS = {
  Time: ({ at }) => time(at),
  Who: ({ operator, role, login }) =>
    operator ? [operator, " ", quiet(role)] : [login, quiet(" on the server")],
  Action: ({ action, content, outcome }) => [
    action,
    " ",
    chip(outcome ?? "unfinished", outcome === "ok" ? "good" : "bad"),
    content && [" ", chip("content shown", "warn")],
  ],
  Account: ({ account, accountId }) => account ?? accountId,
  Detail: ({ subject, accountId, detail }) => [
    subject?.startsWith("msg_") && accountId
      ? link(addressOf(accountId, `messages/${subject}`), subject)
      : subject,
    Object.keys(detail).length > 0 && h("div", {}, code(JSON.stringify(detail))),
  ],
};

/** @param {PageAddress} address */
export async function auditPage({ query }) {
  const wanted = {
    operator: query.get("operator"),
    account: query.get("account"),
    content: query.get("content"),
    since: midnight(query.get("from")),
    until: midnight(query.get("until"), 1),
    limit: PAGE_ROWS,
  };
  const log = pagedTable({
    label: "Actions",
    columns: COLUMNS,
    load: (before) => call("GET /v1/admin/audit", { query: { ...wanted, before } }),
    ifEmpty: "Nothing on record matches.",
  });
  const operators = await everyRow((before) =>
    call("GET /v1/admin/operators", { query: { before } }),
  );
  /** @type {[string, string][]} */
  const names = operators.map(({ id, name }) => [id, name]);
  return [
    heading("Audit log"),
    filters([
      choice("Operator", "operator", wanted.operator, [["", "Anyone"], ...names]),
      field("Account", "account", { value: wanted.account }),
      field("First day", "from", { type: "date", value: query.get("from") }),
      field("Last day", "until", { type: "date", value: query.get("until") }),
      checkbox("Only reads of content", "content", { checked: wanted.content === "true" }),
    ]),
    card(null, log),
  ];
}
