// The message log.

import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { words } from "../lib/format.js";
import { choice, field, filters } from "../ui/forms.js";
import { STATUSES, card, chip, heading, messageLink, quiet, time } from "../ui/layout.js";
import { pagedTable } from "../ui/tables.js";

const COLUMNS = {
  Accepted: (message) => time(message.createdAt),
  Status: (message) => chip(message.status),
  To: (message) => messageLink(message.id, message.to || "(erased)"),
  Subject: (message) => message.subject,
  Tags: (message) => quiet(message.tags.join(", ")),
  Reply: (message) => quiet(message.smtpCode),
};

/** Midnight in the reader's time zone, `daysLater` days after `date`. */
function midnight(date, daysLater) {
  if (!date) return null;
  const moment = new Date(`${date}T00:00`);
  moment.setDate(moment.getDate() + daysLater);
  return moment.toJSON() ?? date;
}

export function messagesPage({ query }) {
  const wanted = {
    ...query,
    tag: words(query.tag ?? ""),
    from: midnight(query.from, 0),
    until: midnight(query.until, 1),
    limit: 50,
  };
  const text = (label, name, more) => field(label, { name, value: query[name], ...more });
  const rare = ["stream", "tag", "metadata", "domain", "from", "until"];
  const filtered = Object.keys(query).length > 0;
  return [
    heading("Messages", filtered && h("a", { href: "#/messages" }, "Clear filters")),
    filters("messages", [
      text("Search", "search", { type: "search", placeholder: "Recipient or subject" }),
      text("Exact recipient", "to"),
      choice("Status", "status", query.status, [["", "Any"], ...STATUSES]),
      h("details", { open: rare.some((name) => query[name]) }, h("summary", {}, "More filters"),
        h("div", { class: "inline" },
          text("Stream", "stream"),
          text("Tags", "tag", { placeholder: "a, b" }),
          text("Metadata", "metadata", { placeholder: "key:value" }),
          text("Domain id", "domain", { placeholder: "dom_…" }),
          text("First day", "from", { type: "date" }),
          text("Last day", "until", { type: "date" }))),
    ]),
    card(null, pagedTable(
      COLUMNS,
      (before) => get("messages", { ...wanted, before }),
      filtered ? "No message matches these filters." : "This account has sent nothing yet.",
    )),
  ];
}
