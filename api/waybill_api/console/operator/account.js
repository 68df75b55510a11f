// One account, as its operator sees it: its figures, limits and status.

import { addressOf } from "../lib/address.js";
import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { fieldError } from "../lib/errors.js";
import { ZONE } from "../lib/format.js";
import { href, may } from "../lib/visit.js";
import { watch } from "../lib/watch.js";
import { totalTiles } from "../pages/overview.js";
import { action } from "../ui/actions.js";
import { field } from "../ui/fields.js";
import { blankAsNull } from "../ui/forms.js";
import {
  card,
  chip,
  code,
  commas,
  facts,
  heading,
  link,
  notice,
  paragraph,
  quiet,
  time,
  tools,
} from "../ui/layout.js";
import { table } from "../ui/tables.js";
import { limitsText } from "./accounts.js";

/** @typedef {Api["TenantView"]} Account */

const CHANGE = "PATCH /v1/admin/accounts/{account}";

/** @param {PageAddress} address */
export async function accountPage({ id }) {
  const read = () =>
    Promise.all([
      call("GET /v1/admin/accounts/{account}", { path: { account: id } }),
      call("GET /v1/stats/messages", { account: id, query: { days: 7, tz: ZONE } }),
      call("GET /v1/streams", { account: id }),
    ]);
  return watch(read, { known: await read() }).view(([account, stats, streams]) => [
    heading(
      account.name,
      h("a", { class: "button primary", href: addressOf(account.id, "") }, "Open as the account"),
      statusAction(account),
    ),
    h("div", {}, standing(account)),
    h("h2", {}, "The last 7 days"),
    totalTiles(stats),
    h(
      "div",
      { class: "halves" },
      terms(account),
      card("Streams", streamTable(account, streams.data)),
    ),
  ]);
}

/**
 * @param {Account} account
 * @param {Api["TenantChange"]} body
 */
const change = (account, body) => call(CHANGE, { path: { account: account.id }, body });

/** @param {Account} account */
const standing = ({ status, heldStreams }) => [
  status === "suspended" &&
    notice("bad", "It is suspended. New mail is refused, and waiting mail is held."),
  heldStreams.length > 0 &&
    notice(
      "warn",
      `The guard holds these streams for their bounces or complaints: ${heldStreams.join(", ")}.`,
    ),
];

/** @param {Account} account */
function statusAction(account) {
  /** @type {(label: string, status: "active" | "suspended", what: string, verb?: string) => Child} */
  const offer = (label, status, what, verb = label) =>
    action({
      route: CHANGE,
      label,
      title: `${verb} ${account.name}?`,
      danger: status === "suspended",
      ask: () => paragraph(what),
      run: async () => `${account.name} is ${(await change(account, { status })).status}.`,
    });
  if (account.status === "suspended")
    return offer(
      "Resume",
      "active",
      "Its held mail starts to leave, and so does that of any stream that the guard holds.",
    );
  return [
    account.status === "held" &&
      offer(
        "Release the streams",
        "active",
        "Their mail starts to leave.",
        "Release the streams of",
      ),
    offer(
      "Suspend",
      "suspended",
      "New mail is refused, and waiting mail is held until you resume it.",
    ),
  ];
}

/** @param {Account} account */
function terms(account) {
  const usual = () => quiet("as in the settings");
  const related = [
    link(href("queue", { account: account.name }), "Its queue"),
    may("GET /v1/admin/audit") &&
      link(href("audit", { account: account.id }), "What operators did"),
  ];
  return card(
    "Terms",
    facts({
      Status: [chip(account.status), account.environment === "test" && [" ", chip("test")]],
      Limits: limitsText(account.limits) || quiet("none"),
      Pool: account.pool ?? usual(),
      "Content is kept": account.retention.bodies ?? usual(),
      "Records are kept": account.retention.records ?? usual(),
      Created: time(account.createdAt),
      Id: code(account.id),
      See: commas(related.filter(Boolean)),
    }),
    tools(limitAction(account), termsAction(account), deleteAction(account)),
  );
}

/**
 * @param {Account} account
 * @param {Api["StreamView"][]} streams
 */
function streamTable(account, streams) {
  /** @type {Columns<Api["StreamView"]>} */
  const columns = {
    Stream: ({ slug, held }) => [slug, " ", held && chip("held")],
    Limits: ({ slug }) => limitsText(limitsOf(account, slug)) || quiet("none"),
    Action: ({ slug }) => limitAction(account, slug),
  };
  return table("Streams", columns, streams);
}

/**
 * @param {Account} account
 * @param {string} [slug]
 */
function limitsOf({ limits }, slug) {
  if (!slug) return limits;
  return Object.hasOwn(limits.streams, slug) ? limits.streams[slug] : { rate: null, daily: null };
}

/**
 * @param {Account} account
 * @param {string} [slug] of a stream that gets limits of its own
 */
function limitAction(account, slug) {
  const prefix = slug ? `limits.streams.${slug}` : "limits";
  const { rate, daily } = limitsOf(account, slug);
  return action({
    route: CHANGE,
    label: "Set limits",
    of: slug ?? account.name,
    title: `Limits of ${slug ? `the stream ${slug}` : account.name}`,
    confirm: "Save",
    repeatable: true,
    onlyEdits: true,
    ask: () => [
      field("Rate", `${prefix}.rate`, {
        value: rate,
        hint: "Such as 100/s or 5000/h. Blank is no limit.",
      }),
      field("Messages a day", `${prefix}.daily`, {
        value: daily,
        inputmode: "numeric",
        hint: "Blank is no limit.",
      }),
    ],
    async run(values) {
      const typed = values[`${prefix}.daily`];
      if (!/^(\d*|\d{1,3}([\s,.'_]\d{3})+)$/.test(typed ?? "")) {
        throw fieldError(`${prefix}.daily`, "This must be a whole number.");
      }
      const own = {
        rate: blankAsNull(values[`${prefix}.rate`]),
        daily: typed === "" ? null : typed && Number(typed.replace(/\D/g, "")),
      };
      await change(account, { limits: slug ? { streams: { [slug]: own } } : own });
      return "The limits are saved.";
    },
  });
}

/** @param {Account} account */
function termsAction(account) {
  const hint = "Such as 30d, or forever. Blank follows the settings. What is older is deleted.";
  return action({
    route: CHANGE,
    label: "Set pool and retention",
    title: `Pool and retention of ${account.name}`,
    confirm: "Save",
    danger: true,
    repeatable: true,
    onlyEdits: true,
    ask: () => [
      field("Pool", "pool", { value: account.pool, hint: "Blank follows the settings." }),
      field("Keep content for", "retention.bodies", { value: account.retention.bodies, hint }),
      field("Keep records for", "retention.records", { value: account.retention.records, hint }),
    ],
    async run(values) {
      const retention = {
        bodies: blankAsNull(values["retention.bodies"]),
        records: blankAsNull(values["retention.records"]),
      };
      await change(account, { pool: blankAsNull(values.pool), retention });
      return "The terms are saved.";
    },
  });
}

/** @param {Account} account */
const deleteAction = ({ id, name }) =>
  action({
    route: "DELETE /v1/admin/accounts/{account}",
    label: "Delete",
    title: `Delete ${name}?`,
    danger: true,
    repeatable: true,
    mustType: name,
    ask: () =>
      paragraph(
        "Its mail, record, keys and suppressions go for good. A large account takes minutes.",
      ),
    leadsTo: href("accounts"),
    async run() {
      await call("DELETE /v1/admin/accounts/{account}", { path: { account: id } });
      return `Deleted ${name}.`;
    },
  });
