// Addresses that get no mail.

import { get, send } from "../lib/api.js";
import { h, put } from "../lib/dom.js";
import { action, choice, field, filters, form } from "../ui/forms.js";
import { card, chip, heading, messageLink, notice, quiet, time } from "../ui/layout.js";
import { pagedTable } from "../ui/tables.js";

const REASONS = ["hard_bounce", "complaint", "unsubscribe", "manual", "spam_trap"];

export function suppressionsPage({ query }) {
  const [list, outcome] = [h("div"), h("div")];
  const remove = (entry) => async () => {
    if (!confirm(`Let mail go to ${entry.address} again?`)) return null;
    await send("DELETE", `suppressions/${encodeURIComponent(entry.address)}`, null, { stream: entry.stream ?? "*" });
    draw();
    return notice("good", `Removed ${entry.address}.`);
  };
  const columns = {
    Since: (entry) => time(entry.createdAt),
    Address: (entry) => (entry.message ? messageLink(entry.message.id, entry.address) : entry.address),
    Reason: (entry) => chip(entry.reason),
    Stream: (entry) => entry.stream ?? quiet("all"),
    Detail: (entry) => h("span", { class: "quiet clipped" }, entry.detail),
    Action: (entry) => (entry.reason === "complaint" ? quiet("Permanent") : action("Remove", outcome, remove(entry))),
  };
  const draw = () => put(list, pagedTable(
    columns,
    (before) => get("suppressions", { ...query, before, limit: 50 }),
    Object.keys(query).length ? "No suppression matches these filters." : "No address is suppressed.",
  ));
  const add = async ({ address }, element) => {
    await send("POST", "suppressions", { address });
    element.reset();
    draw();
  };
  draw();
  return [
    heading("Suppressions"),
    filters("suppressions", [
      field("Search", { name: "search", type: "search", value: query.search }),
      choice("Reason", "reason", query.reason, [["", "Any"], ...REASONS.map((r) => [r, r.replace("_", " ")])]),
    ]),
    outcome,
    card(null, list),
    card("Suppress an address", form("Suppress", field("Address", { name: "address", required: true }), add)),
  ];
}
