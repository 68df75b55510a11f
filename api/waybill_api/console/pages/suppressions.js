// Addresses that get no mail.

import { call, download } from "../lib/api.js";
import { counted, spoken, ZONE } from "../lib/format.js";
import { href, visit } from "../lib/visit.js";
import { action, ask, quickAction } from "../ui/actions.js";
import { requiredStream, streamChoice } from "../ui/choices.js";
import { checkbox, choice, field, listField } from "../ui/fields.js";
import { filters } from "../ui/forms.js";
import {
  card,
  chip,
  facts,
  heading,
  link,
  messageLink,
  notice,
  paragraph,
  quiet,
  time,
} from "../ui/layout.js";
import { PAGE_ROWS, pagedTable } from "../ui/tables.js";

const REASONS = ["hard_bounce", "complaint", "unsubscribe", "manual", "spam_trap"];

/** @param {PageAddress} address */
export async function suppressionsPage({ query }) {
  const stream = requiredStream(query);
  const wanted = {
    search: query.get("search"),
    address: query.get("address"),
    reason: query.get("reason"),
    stream,
  };
  const list = pagedTable({
    label: "Suppressions",
    load: (before) =>
      call("GET /v1/suppressions", { query: { ...wanted, before, limit: PAGE_ROWS } }),
    columns: {
      Since: (entry) => time(entry.createdAt),
      Address: (entry) =>
        entry.message ? messageLink(entry.message.id, entry.address) : entry.address,
      Reason: (entry) => chip(entry.reason),
      Stream: (entry) => entry.stream ?? quiet("all"),
      Detail: (entry) => quiet(entry.detail),
      Action: (entry) => removeAction(entry),
    },
    ifEmpty:
      query.size || stream ? "No suppression matches these filters." : "No address is suppressed.",
  });
  const exporting = quickAction({
    route: "GET /v1/suppression-files",
    label: "Export all",
    run: () => download("GET /v1/suppression-files", {}, "suppressions.csv"),
  });
  return [
    heading("Suppressions", addAction(stream), importAction(stream), exporting),
    filters([
      field("Search", "search", { type: "search", value: wanted.search }),
      wanted.address && field("Exact address", "address", { value: wanted.address }),
      choice("Reason", "reason", wanted.reason, [["", "Any"], ...REASONS]),
      await streamChoice(stream, null),
    ]),
    stream && stream !== "*" && widerEntries(stream, wanted),
    card(null, list),
  ];
}

/**
 * @param {string} stream
 * @param {Loose} wanted
 */
const widerEntries = (stream, wanted) =>
  notice(
    "plain",
    `These are the entries of ${stream} alone. Those for every stream stop its mail too. `,
    visit.caller?.streams
      ? "This key cannot see them."
      : link(href("suppressions", { ...wanted, stream: null }), "Show all entries"),
  );

/** @param {string | null} stream */
const within = (stream) => `in ${stream && stream !== "*" ? stream : "every stream"}`;

/**
 * @param {Api["SuppressionView"]} entry
 * @param {string} [account]
 */
export function removeAction({ address, reason, stream }, account) {
  const isComplaint = reason === "complaint";
  if (isComplaint && !visit.caller?.operator) {
    return quiet("Its owner reported mail as spam, so it cannot be removed.");
  }
  const warning = isComplaint
    ? "Its owner reported mail as spam. That can be removed only if the report was not authenticated."
    : `It was suppressed for this reason: ${spoken(reason)}.`;
  return action({
    route: "DELETE /v1/suppressions/{address}",
    label: "Remove",
    of: stream ? `${address} in ${stream}` : address,
    title: `Remove the suppression of ${address} ${within(stream)}?`,
    ask: () => paragraph(warning, " Mail goes to it again, unless it has another entry."),
    async run() {
      const options = { path: { address }, query: { stream: stream ?? "*" }, account };
      await call("DELETE /v1/suppressions/{address}", options);
      return `Removed the suppression of ${address} ${within(stream)}.`;
    },
  });
}

/** @param {string | null} current */
const addAction = (current) =>
  action({
    route: "POST /v1/suppressions",
    label: "Suppress an address",
    title: "Suppress an address",
    confirm: "Suppress",
    primary: true,
    repeatable: true,
    ask: async () => [
      field("Address", "address", { required: true }),
      await streamChoice(current, null),
      field("Note", "reason"),
    ],
    async run({ address, stream, reason }) {
      const body = { address, stream: stream || null, reason };
      const added = await call("POST /v1/suppressions", { body });
      return `${added.address} is suppressed ${within(stream)}.`;
    },
  });

/** @param {string | null} current */
const importAction = (current) =>
  action({
    route: "POST /v1/suppression-files",
    label: "Import",
    title: "Import suppressions",
    confirm: "Check the file",
    repeatable: true,
    ask: async () => [
      field("File", "file", {
        type: "file",
        required: true,
        hint: "CSV or JSON, as your last provider exports it, or one address on each line.",
      }),
      choice("Reason, where a row has none", "reason", null, [["", "None"], ...REASONS]),
      await streamChoice(current, null),
      listField("Rename streams", "mapStream", [], { placeholder: "theirs=ours" }),
      choice("01/02/2026 means", "dateOrder", null, [
        ["", "What the file shows"],
        ["day-first", "1 February"],
        ["month-first", "January 2"],
      ]),
      field("Zone of times that have none", "timezone", { value: "UTC", placeholder: ZONE }),
      choice("Encoding", "encoding", "utf-8", ["utf-8", "utf-16", "cp1252"]),
      checkbox("Skip malformed addresses", "skipInvalid"),
    ],
    async run({ file, ...query }, ifStillHere) {
      const found = await call("POST /v1/suppression-files", {
        file,
        query: { ...query, dryRun: true },
      });
      ifStillHere(() => confirmImport(file, query, found));
    },
  });

/**
 * @param {File} file
 * @param {Loose} query
 * @param {Api["ImportReport"]} found
 */
const confirmImport = (file, query, found) =>
  ask({
    title: `Import ${file.name} into ${visit.caller?.account?.name}?`,
    confirm: "Import",
    repeatable: true,
    ask: () => [
      importFacts(found),
      paragraph(`A row that names no stream is suppressed ${within(query.stream)}.`),
      Boolean(found.reasons.complaint) && notice("warn", "An account cannot remove a complaint."),
    ],
    async run() {
      const { added, raised } = await call("POST /v1/suppression-files", { file, query });
      return `Imported ${counted(added + raised, "suppression")}.`;
    },
  });

/** @param {Api["ImportReport"]} report */
function importFacts(report) {
  /** @param {number} [value] */
  const rows = (value) => Boolean(value) && counted(value ?? 0, "row");
  const reasons = Object.entries(report.reasons).map(([name, n]) => `${spoken(name)}: ${n}`);
  return facts({
    Read: rows(report.rows),
    Reasons: reasons.join("\n"),
    "To add": counted(report.added, "row"),
    "To become complaints": rows(report.raised),
    "Already suppressed": rows(report.present),
    Repeated: rows(report.repeated),
    "Skipped as malformed": rows(report.invalid),
    "Skipped as soft bounces": rows(report.soft),
    "Skipped as still active": rows(report.active),
  });
}
