// One sending domain: its records, the providers' requirements, and who sends in its name.

import { call } from "../lib/api.js";
import { count, counted, percent } from "../lib/format.js";
import { href, may } from "../lib/visit.js";
import { watch } from "../lib/watch.js";
import { action } from "../ui/actions.js";
import { dnsRecords, RECORD_NAMES, verifyAction } from "../ui/dns_records.js";
import {
  card,
  chip,
  disclosure,
  empty,
  facts,
  heading,
  link,
  notice,
  paragraph,
  quiet,
  time,
} from "../ui/layout.js";
import { longTable, table } from "../ui/tables.js";

const DMARC_ROWS = 1000;
/** @type {Record<string, string>} */
const REQUIREMENTS = {
  ...RECORD_NAMES,
  alignment: "Alignment",
  spf_alignment: "SPF alignment",
  reverse_dns: "Reverse DNS",
  unsubscribe: "One-click unsubscribe",
  complaints: "Few complaints",
};
const SENDERS = { us: "This server", forwarded: "A forwarder", other: "Another sender" };

/** @param {PageAddress} address */
export async function domainPage({ id }) {
  const path = { domain: id };
  const read = () => call("GET /v1/domains/{domain}", { path });
  const domain = watch(read, { known: await read() });
  const health = watch(() => call("GET /v1/domains/{domain}/health", { path }), { every: 60_000 });
  const reports = watch(
    () => call("GET /v1/domains/{domain}/dmarc", { path, query: { limit: DMARC_ROWS } }),
    { every: 60_000 },
  );
  return [
    domain.view(summary),
    card("Health", health.view(requirements)),
    card(
      "DMARC sources, last 30 days",
      reports.view((found) => dmarc(found, () => reports.redraw())),
    ),
  ];
}

/** @param {Api["DomainView"]} domain */
function summary(domain) {
  const lost = domain.lost.map((name) => RECORD_NAMES[name] ?? name).join(", ");
  const sent = counted(domain.messagesSent, "message");
  const open = domain.status !== "verified" || Boolean(lost) || isRotating(domain);
  return [
    heading(domain.name, verifyAction(domain), actions(domain)),
    lost &&
      notice(
        "bad",
        `These records no longer work: ${lost}.`,
        domain.sendsUntil && [" New mail is refused from ", time(domain.sendsUntil), "."],
      ),
    card(
      null,
      facts({
        Status: chip(domain.status),
        Sent: may("GET /v1/messages") ? link(href("messages", { domain: domain.id }), sent) : sent,
        "Last check": time(domain.lastCheckedAt) ?? "Never",
        "Return path": domain.envelopeDomain,
      }),
      disclosure({ key: "records", summary: "DNS records", open }, dnsRecords(domain)),
    ),
  ];
}

/** @param {Api["DomainView"]} domain */
const isRotating = ({ records }) =>
  records.some(({ purpose, type, required }) => purpose === "dkim" && type === "TXT" && !required);

/** @param {Api["DomainView"]} domain */
function actions(domain) {
  const { name } = domain;
  const path = { domain: domain.id };
  const disabled = domain.status !== "disabled";
  const verb = disabled ? "Disable" : "Enable";
  const rotate = action({
    route: "POST /v1/domains/{domain}/rotate",
    label: "Rotate the key",
    title: `Make a new DKIM key for ${name}?`,
    repeatable: true,
    ask: () => paragraph("The old key signs until you have published the new record."),
    async run() {
      await call("POST /v1/domains/{domain}/rotate", { path });
      return "Publish the new DKIM record beside the old one, and then check the records.";
    },
  });
  const toggle = action({
    route: "PATCH /v1/domains/{domain}",
    label: verb,
    title: `${verb} ${name}?`,
    repeatable: true,
    ask: () =>
      paragraph(
        disabled
          ? "New mail from it is refused. Mail that is already waiting still leaves."
          : "It gets back the status of its last check.",
      ),
    async run() {
      const changed = await call("PATCH /v1/domains/{domain}", { path, body: { disabled } });
      return `${name} is ${changed.status}.`;
    },
  });
  const remove = action({
    route: "DELETE /v1/domains/{domain}",
    label: "Delete",
    title: `Delete ${name}?`,
    danger: true,
    ask: () => paragraph("Its DKIM key is deleted too."),
    leadsTo: href("domains"),
    async run() {
      await call("DELETE /v1/domains/{domain}", { path });
      return `Deleted ${name}.`;
    },
  });
  const mayRotate = domain.status === "verified" && !isRotating(domain);
  return [mayRotate && rotate, toggle, !domain.messagesSent && remove];
}

/** @param {Api["HealthSummary"]} health */
function requirements({ providers, requirements }) {
  const verdicts = providers.map(({ provider, met, unknown }) => {
    const known = unknown.length ? "nothing known to be missed" : "met";
    return [chip(`${provider}: ${met ? known : "missed"}`, met ? "good" : "bad"), " "];
  });
  return [
    paragraph("What the large providers require of bulk senders."),
    paragraph(verdicts),
    table(
      "Requirements",
      {
        Requirement: ({ name }) => REQUIREMENTS[name] ?? name,
        State: ({ met }) => chip(met === null ? "unknown" : met ? "met" : "missed"),
        Detail: ({ detail }) => detail,
        "Required by": ({ requiredBy }) => quiet(requiredBy.join(", ")),
      },
      requirements,
    ),
  ];
}

/**
 * @param {Api["DmarcSummary"]} found
 * @param {() => void} redraw
 */
function dmarc(found, redraw) {
  const unread =
    found.malformed > 0 &&
    notice("warn", `${counted(found.malformed, "report")} could not be read: ${found.lastProblem}`);
  if (!found.sources.length) {
    const why = found.address
      ? `Receivers send them daily to ${found.address}, once the DMARC record names it.`
      : "They need a verified domain, and the server's setting smtp.inbound.";
    return [unread, empty(`There are no reports. ${why}`)];
  }
  /** @type {Map<string, Api["DmarcSource"] & {id: string}>} */
  const sums = new Map();
  for (const row of found.sources) {
    const id = `${row.ip} ${row.sender} ${row.headerFrom}`;
    const sum = sums.get(id) ?? {
      ...row,
      id,
      messages: 0,
      aligned: 0,
      quarantined: 0,
      rejected: 0,
    };
    sum.messages += row.messages;
    sum.aligned += row.aligned;
    sum.quarantined += row.quarantined;
    sum.rejected += row.rejected;
    sums.set(id, sum);
  }
  const rows = [...sums.values()].sort((one, other) => other.messages - one.messages);
  /** @type {Columns<Api["DmarcSource"]>} */
  const columns = {
    Address: (row) => row.ip,
    Sender: (row) => chip(SENDERS[row.sender], row.aligned < row.messages ? "warn" : "good"),
    From: (row) => row.headerFrom,
    Messages: (row) => count(row.messages),
    Passed: (row) => percent(Math.floor((100 * row.aligned) / (row.messages || 1))),
    Quarantined: (row) => count(row.quarantined),
    Rejected: (row) => count(row.rejected),
  };
  return [
    unread,
    paragraph(`${counted(found.reports, "report")}, the last at `, time(found.lastReportAt), "."),
    found.hasMore && notice("warn", `These sums cover ${count(DMARC_ROWS)} rows. The API has all.`),
    longTable("DMARC sources", columns, rows, { redraw }),
  ];
}
