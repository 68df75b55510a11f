// Volume, rates and speed. Every figure covers the same days, in the reader's zone.

import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, counted, day, duration, percent, ZONE } from "../lib/format.js";
import { href, may, visit } from "../lib/visit.js";
import { watch } from "../lib/watch.js";
import { dailyChart } from "../ui/chart.js";
import { domainChoice, readDomains, requiredStream, streamChoice } from "../ui/choices.js";
import { choice, field } from "../ui/fields.js";
import { filters } from "../ui/forms.js";
import { card, disclosure, empty, heading, link, quiet, tile } from "../ui/layout.js";
import { longTable, table } from "../ui/tables.js";

/** @typedef {Api["Day"]} Day */

const LEGEND = {
  good: "Delivered",
  bad: "Bounced or complained",
  plain: "Failed or rejected",
  warn: "Pending",
};

/** @type {Columns<Day>} */
const DAILY_FIGURES = {
  Day: (row) => day(row.day),
  Messages: (row) => count(row.total),
  Delivered: (row) => count(row.delivered),
  Bounced: (row) => count(row.bounced),
  Complained: (row) => count(row.complained),
  Failed: (row) => count(row.failed),
  Rejected: (row) => count(row.rejected),
  Pending: (row) => count(row.pending),
};

/** @param {string} current */
export const periodChoice = (current) =>
  choice("Period", "days", current, [
    ["1", "Today"],
    ["7", "7 days"],
    ["30", "30 days"],
    ["90", "90 days"],
    ["365", "365 days"],
  ]);

/** @param {PageAddress} address */
export async function overviewPage({ query }) {
  const stream = requiredStream(query);
  const [domains, streams] = await Promise.all([readDomains(), streamChoice(stream, null)]);
  const isTied = Boolean(visit.caller?.domains);
  const domain = query.get("domain") ?? (isTied ? domains[0]?.id : null);
  const wanted = { days: query.get("days") ?? "30", tz: ZONE, stream, domain };
  const tag = query.get("tag");
  const watched = watch(
    () =>
      Promise.all([
        may("GET /v1/stats/messages") &&
          call("GET /v1/stats/messages", { query: { ...wanted, tag } }),
        may("GET /v1/analytics/delivery") && call("GET /v1/analytics/delivery", { query: wanted }),
      ]),
    { every: 30_000 },
  );
  const redraw = () => watched.redraw();
  /** @param {string} name */
  const tagLink = (name) =>
    link(href("overview", { days: wanted.days, stream, domain, tag: name }), name);
  /** @param {Api["Analytics"]} analytics */
  const speeds = ({ providers, tags }) => [
    !tag && speed("By provider", providers, (name) => name, redraw),
    speed("By tag", tag ? tags.filter(({ name }) => name === tag) : tags, tagLink, redraw),
  ];
  return [
    heading("Overview", quiet(`Days begin at midnight in ${ZONE}.`)),
    filters([
      periodChoice(wanted.days),
      streams,
      domainChoice(domains, domain, !isTied),
      field("Tag", "tag", { value: tag }),
    ]),
    watched.view(([stats, analytics]) => [
      stats && [totalTiles(stats), charts(stats, redraw)],
      analytics && h("div", { class: "halves" }, speeds(analytics)),
    ]),
  ];
}

/** @param {Api["Stats"]} stats */
export function totalTiles({ totals, previous, thresholds, range }) {
  const before = range.days === 1 ? "yesterday" : `in the ${range.days} days before`;
  /** @type {(label: string, name: `${"delivery" | "bounce" | "complaint"}Rate`, limit?: number) => Child} */
  const rate = (label, name, limit = Number.POSITIVE_INFINITY) => {
    const isOver = (totals[name] ?? 0) >= limit;
    const earlier = previous[name] === null ? "No figure" : percent(previous[name]);
    const remark = `${isOver ? `Providers act at ${percent(limit)}. ` : ""}${earlier} ${before}`;
    return tile(label, h("span", { class: isOver && "over" }, percent(totals[name])), remark);
  };
  return h(
    "div",
    { class: "tiles" },
    tile("Messages", count(totals.total), `${count(previous.total)} ${before}`),
    rate("Delivered", "deliveryRate"),
    rate("Bounced", "bounceRate", thresholds.bounceRate),
    rate("Complaints", "complaintRate", thresholds.complaintRate),
  );
}

/**
 * @param {Api["Stats"]} stats
 * @param {() => void} redraw
 */
function charts({ data: days, previous, thresholds, range }, redraw) {
  const average = previous.total / range.days;
  const volume = dailyChart({
    title: "Messages a day",
    days,
    redraw,
    stack: (row) => [
      ["good", row.delivered],
      ["bad", row.bounced + row.complained],
      ["plain", row.failed + row.rejected],
      ["warn", row.pending],
    ],
    describe: (row) => `${counted(row.total, "message")}, ${count(row.delivered)} delivered`,
    line: average > 0 && { value: average, label: "Average of the previous period" },
  });
  /** @type {(title: string, status: "bounced" | "complained", limit: number) => Child} */
  const rates = (title, status, limit) => {
    /** @param {Day} row */
    const rate = (row) => Math.round((10_000 * row[status]) / (row.total - row.pending || 1)) / 100;
    const chart = dailyChart({
      title,
      days,
      redraw,
      unit: "%",
      stack: (row) => [[rate(row) >= limit ? "bad" : "plain", rate(row)]],
      describe: (row) => `${percent(rate(row))}, ${counted(row[status], "message")}`,
      line: { value: limit, label: `Providers act at ${percent(limit)}` },
    });
    return card(title, chart);
  };
  const legend = Object.entries(LEGEND).map(([tone, text]) => h("span", { class: tone }, text));
  const figures = table("Daily figures", DAILY_FIGURES, days.toReversed(), { figures: true });
  return [
    card(
      "Messages a day",
      volume,
      h("p", { class: "legend" }, legend),
      disclosure({ key: "daily", summary: "Every day's figures" }, figures),
    ),
    h(
      "div",
      { class: "halves" },
      rates("Bounce rate", "bounced", thresholds.bounceRate),
      rates("Complaint rate", "complained", thresholds.complaintRate),
    ),
  ];
}

/**
 * @param {string} title
 * @param {Api["Performance"][]} rows
 * @param {(name: string) => Child} name
 * @param {() => void} redraw
 */
function speed(title, rows, name, redraw) {
  /** @type {Columns<Api["Performance"]>} */
  const columns = {
    Name: (row) => name(row.name),
    Messages: (row) => count(row.total),
    Delivered: (row) => percent(row.deliveryRate),
    p50: (row) => duration(row.p50Ms),
    p95: (row) => duration(row.p95Ms),
  };
  if (!rows.length) return card(title, empty("Nothing to measure in this period."));
  return card(title, longTable(title, columns, rows, { redraw, figures: true }));
}
