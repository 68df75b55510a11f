// The message log.

import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { ApiError } from "../lib/errors.js";
import { midnight, spoken } from "../lib/format.js";
import { href, may, visit } from "../lib/visit.js";
import { watch } from "../lib/watch.js";
import {
  domainChoice,
  readDomains,
  statusesIn,
  statusFilter,
  streamChoice,
} from "../ui/choices.js";
import { field, listField } from "../ui/fields.js";
import { filters } from "../ui/forms.js";
import {
  card,
  chip,
  disclosure,
  heading,
  link,
  messageLink,
  notice,
  quiet,
  time,
} from "../ui/layout.js";
import { PAGE_ROWS, pagedTable } from "../ui/tables.js";

const RARE_FILTERS = ["to", "stream", "tag", "metadata", "domain", "from", "until"];

/** @type {Columns<Api["MessageSummary"]>} */
const COLUMNS = {
  Accepted: (message) => time(message.createdAt),
  Status: (message) => [chip(message.status), " ", quiet(message.smtpCode)],
  To: (message) => messageLink(message.id, message.to || "(erased)"),
  Subject: (message) => message.subject,
  Tags: (message) => quiet(message.tags.join(", ")),
};

/** @param {PageAddress} address */
export async function messagesPage({ query }) {
  const wanted = {
    search: query.get("search"),
    to: query.get("to"),
    status: statusesIn(query),
    stream: query.get("stream"),
    tag: query.getAll("tag"),
    metadata: query.getAll("metadata"),
    domain: query.get("domain"),
    from: midnight(query.get("from")),
    until: midnight(query.get("until"), 1),
    limit: PAGE_ROWS,
  };
  const log = pagedTable({
    label: "Messages",
    columns: COLUMNS,
    load: (before) => call("GET /v1/messages", { query: { ...wanted, before } }),
    ifEmpty: query.size
      ? "No message matches these filters."
      : "This account has sent nothing yet.",
  });
  const [stream, domains] = await Promise.all([
    streamChoice(wanted.stream, "Every stream"),
    readDomains(),
  ]);
  const rare = [
    field("Exact recipient", "to", { value: wanted.to }),
    stream,
    domainChoice(domains, wanted.domain),
    listField("Tags", "tag", wanted.tag),
    listField("Metadata", "metadata", wanted.metadata, { placeholder: "key:value" }),
    field("First day", "from", { type: "date", value: query.get("from") }),
    field("Last day", "until", { type: "date", value: query.get("until") }),
  ];
  const open = RARE_FILTERS.some((name) => query.has(name));
  const placeholder = "Recipient, subject, id or Message-ID";
  return [
    heading("Messages"),
    filters([
      field("Search", "search", {
        type: "search",
        value: wanted.search,
        placeholder,
        maxlength: 200,
      }),
      statusFilter(query),
      disclosure(
        { key: "filters", summary: "More filters", open },
        h("div", { class: "inline" }, rare),
      ),
    ]),
    suppressionNotice(wanted.to ?? wanted.search),
    card(null, log),
  ];
}

/**
 * A send to a suppressed address leaves no message, so the log alone would not explain it.
 * @param {string | null} address
 */
function suppressionNotice(address) {
  if (!address?.includes("@") || !may("GET /v1/suppressions") || visit.caller?.streams) return null;
  /** Part of an address is refused. @param {unknown} error */
  function asNothing(error) {
    if (!(error instanceof ApiError && error.fields[0]?.path === "address")) throw error;
    return { data: [] };
  }
  const entries = watch(() =>
    call("GET /v1/suppressions", { query: { address } }).catch(asNothing),
  );
  return entries.view(({ data }) =>
    data.map((entry) =>
      notice(
        "warn",
        `${entry.address} is suppressed in ${entry.stream ?? "every stream"} since `,
        time(entry.createdAt),
        `: ${spoken(entry.reason)}. Those sends are refused, and leave no message. `,
        link(href("suppressions", { address: entry.address }), "See the entry"),
      ),
    ),
  );
}
