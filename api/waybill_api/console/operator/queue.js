// Why the queue is growing: by destination, by sender and by age.

import { call } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { age, count, counted, duration } from "../lib/format.js";
import { place } from "../lib/place.js";
import { href, may } from "../lib/visit.js";
import { watch } from "../lib/watch.js";
import { field } from "../ui/fields.js";
import { filters } from "../ui/forms.js";
import {
  button,
  card,
  chip,
  code,
  commas,
  empty,
  facts,
  heading,
  link,
  notice,
  paragraph,
  quiet,
  tile,
  time,
  tools,
} from "../ui/layout.js";
import { longTable, table } from "../ui/tables.js";
import {
  describe,
  queueActions,
  releaseRestoredAction,
  resumeAction,
  selectionOf,
} from "./queue_actions.js";

/** @typedef {import("./queue_actions.js").Selection} Selection */
/** @typedef {Api["QueueShape"]} Shape */

const USUAL_ROWS = 10;
const MOST_ROWS = 100;
const TREND_MS = 300_000;

/** @param {PageAddress} address */
export function queuePage({ query }) {
  const wanted = {
    destination: query.get("destination"),
    account: query.get("account"),
    stream: query.get("stream"),
    tag: query.get("tag"),
    key: query.get("key"),
  };
  const kept = place;
  const trend = trendOf();
  async function read() {
    const limit = kept.showsMore ? MOST_ROWS : USUAL_ROWS;
    const [shape, sources] = await Promise.all([
      call("GET /v1/admin/queue", { query: { ...wanted, limit } }),
      call("GET /v1/admin/sources"),
    ]);
    const [selection, growth] = [selectionOf(shape.selection), trend(shape.total.messages)];
    return { shape, selection, sources: sources.data, growth };
  }
  const queue = watch(read, { every: 5000 });
  const showMore = () => {
    kept.showsMore = true;
    queue.refresh();
  };
  const top = heading("Queue");
  queue.onAnswer(({ shape, selection }) =>
    patch(
      top.children[1],
      may("POST /v1/admin/queue/pause") && quiet(`For ${describe(selection)}:`),
      queueActions(selection, shape.holds),
    ),
  );
  return [
    top,
    filters([
      field("Destination", "destination", {
        value: wanted.destination,
        placeholder: "Domain, provider or MX",
      }),
      field("Account", "account", { value: wanted.account }),
      field("Stream", "stream", { value: wanted.stream }),
      field("Tag", "tag", { value: wanted.tag }),
      wanted.key && field("Key id", "key", { value: wanted.key }),
    ]),
    queue.view(({ shape, selection, sources, growth }) => [
      totals(shape.total, growth),
      h(
        "div",
        {},
        sources.map(sourceWarning),
        holds(shape, () => queue.redraw()),
      ),
      shape.total.messages === 0
        ? card(null, empty(query.size ? "No waiting mail matches." : "The queue is empty."))
        : [
            card(
              "By destination",
              shape.destinations.map((each) => destination(each, selection, shape)),
              shape.hasMore &&
                (kept.showsMore
                  ? paragraph(
                      quiet(`These are the ${MOST_ROWS} largest. The filter finds any other.`),
                    )
                  : h("div", { class: "more" }, button("Show more", showMore))),
            ),
            card("By account and stream", senders(shape, selection)),
            card("By minutes of waiting", ages(shape)),
          ],
    ]),
  ];
}

/** Return a function that takes each new total, and says how it has moved in the last minutes. */
function trendOf() {
  /** @type {{at: number, total: number}[]} */
  let samples = [];
  /** @param {number} total */
  return (total) => {
    const at = Date.now();
    samples = [...samples.filter((sample) => at - sample.at <= TREND_MS), { at, total }];
    const seconds = Math.round((at - samples[0].at) / 1000);
    const change = total - samples[0].total;
    if (seconds < 2) return "Measuring the trend…";
    const direction = change > 0 ? "Up" : "Down";
    const movement = change ? `${direction} by ${count(Math.abs(change))} in` : "Steady for";
    return `${movement} ${duration(seconds * 1000)}`;
  };
}

/**
 * @param {Api["QueueCounts"]} total
 * @param {string} growth
 */
const totals = (total, growth) =>
  h(
    "div",
    { class: "tiles" },
    tile("Waiting", count(total.messages), growth),
    tile("Deferred", count(total.deferred), "Waiting for a retry"),
    tile("Scheduled", count(total.scheduled), "Not due yet"),
    tile("Oldest", age(total.oldest) || "–", "Since it was first due"),
  );

/** @param {Api["SourceView"]} source */
function sourceWarning({ name, state, listings, warmUp }) {
  const full = (warmUp ?? []).filter(
    ({ cap, sentToday }) => cap !== null && sentToday >= 0.8 * cap,
  );
  const troubles = [
    state === "disabled" && "is disabled",
    state === "capped" && "has reached its daily cap",
    listings.length > 0 && `is on ${counted(listings.length, "blocklist")}`,
    full.length > 0 &&
      `has reached today's warm-up cap for bulk mail to ${full.map((each) => each.provider).join(", ")}`,
  ].filter(Boolean);
  return (
    troubles.length > 0 &&
    notice("warn", "The source ", link(href("sources"), name), ` ${troubles.join(", and ")}.`)
  );
}

/**
 * @param {Shape} shape
 * @param {() => void} redraw
 */
function holds({ holds }, redraw) {
  /** @param {Api["QueueHold"]} hold */
  function remedy(hold) {
    if (hold.reason === "paused") return resumeAction(selectionOf(hold));
    if (hold.reason === "restored") return releaseRestoredAction(hold.account);
    return link(href("accounts", { search: hold.account }), "See the account");
  }
  /** @type {Columns<Api["QueueHold"]>} */
  const columns = {
    Hold: ({ reason }) => chip(reason === "guard" ? "held by the guard" : reason, "warn"),
    Covers: (hold) => [describe(selectionOf(hold)), hold.reason === "restored" && " from a backup"],
    Since: ({ createdAt }) => time(createdAt),
    Action: remedy,
  };
  const restored = holds.filter(({ reason }) => reason === "restored");
  return (
    holds.length > 0 &&
    card(
      "Holds",
      longTable("Holds", columns, holds, { redraw }),
      restored.length > 1 && tools(releaseRestoredAction(null)),
    )
  );
}

/**
 * @param {Api["QueueDestination"]} found
 * @param {Selection} selection
 * @param {Shape} shape
 */
function destination(found, selection, shape) {
  const name = found.destination;
  // A filter on one domain or MX is narrower than its destination, and an action must stay so.
  // If an MX serves several destinations, only a set of hosts has a name for its part alone.
  const isFiltered = selection.destination && shape.destinations.length === 1;
  const own = { ...selection, destination: isFiltered ? selection.destination : name };
  const isSelectable = !selection.destination || isFiltered || name.includes(",");
  const size = `${counted(found.messages, "message")}${found.oldest ? `, the oldest ${age(found.oldest)}` : ""}`;
  /** @param {string} domain */
  const searchable = (domain) =>
    may("GET /v1/admin/messages") && domain.includes(".")
      ? link(href("search", { q: domain }), domain)
      : domain;
  const largest = found.senders.map((each) => [
    link(
      href("queue", { ...own, account: each.account, stream: each.stream }),
      `${each.account} / ${each.stream}`,
    ),
    ` ${count(each.messages)}`,
  ]);
  return h(
    "div",
    { class: "record", "data-key": name },
    h(
      "div",
      { class: "heading" },
      h("h3", {}, name, " ", quiet(size)),
      isSelectable && tools(queueActions(own, shape.holds)),
    ),
    facts({
      Why: found.reasons.join(" "),
      "Next retry": time(found.nextRetryAt),
      From: commas(largest),
      Domains: commas(found.domains.map(searchable)),
    }),
    table(`Sources for ${name}`, SOURCE_COLUMNS, found.sources),
  );
}

/** @type {Columns<Pick<Api["QueueSource"], "window" | "maxWindow" | "suspendedUntil" | "cause" | "lastError">>} */
export const STATE_COLUMNS = {
  Window: ({ window, maxWindow, suspendedUntil, cause }) => [
    window === null ? quiet("not in use") : `${window} of ${maxWindow} `,
    suspendedUntil ? chip("suspended") : cause && chip("narrowed"),
  ],
  "Next probe": ({ suspendedUntil }) => time(suspendedUntil),
  "Last error": ({ lastError }) => lastError && code(lastError),
};

/** @type {Columns<Api["QueueSource"]>} */
const SOURCE_COLUMNS = {
  Source: ({ source }) => source,
  Messages: ({ messages }) => count(messages),
  ...STATE_COLUMNS,
};

/**
 * @param {Shape} shape
 * @param {Selection} selection
 */
function senders(shape, selection) {
  /** @param {Api["QueueSender"]} sender */
  const own = ({ account, stream }) => ({ ...selection, account, stream });
  /** @type {Columns<Api["QueueSender"]>} */
  const columns = {
    Account: ({ account, accountId }) => link(href(`accounts/${accountId}`), account),
    Stream: (sender) => link(href("queue", own(sender)), sender.stream),
    Messages: ({ messages }) => count(messages),
    Oldest: ({ oldest }) => age(oldest),
    Actions: (sender) => tools(queueActions(own(sender), shape.holds)),
  };
  return table("Senders", columns, shape.senders, {
    key: (row) => `${row.accountId} ${row.stream}`,
  });
}

/** @param {Shape} shape */
function ages({ total, destinations }) {
  /** @type {Columns<Api["QueueCounts"] & {destination: string}>} */
  const columns = { Destination: (row) => row.destination };
  for (const band of Object.keys(total.ages)) {
    const name = band.endsWith("+") ? band : `< ${band}`;
    columns[name] = (row) => (row.ages[band] ? h("strong", {}, count(row.ages[band])) : quiet("0"));
  }
  const rows = [{ ...total, destination: "All" }, ...destinations];
  return table("Ages", columns, rows, { figures: true });
}
