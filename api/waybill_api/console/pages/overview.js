// Volume, rates and speed.

import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, duration, percent } from "../lib/format.js";
import { dailyChart } from "../ui/chart.js";
import { card, empty, heading, loaded, quiet } from "../ui/layout.js";
import { table } from "../ui/tables.js";

const WINDOWS = [7, 30, 90, 365];

export function overviewPage({ query }) {
  const days = Number(query.days ?? 30);
  const tz = Intl.DateTimeFormat().resolvedOptions().timeZone;
  return [
    heading("Overview", WINDOWS.map((n) =>
      h("a", { class: "button", href: `#/overview?days=${n}`, "aria-current": n === days && "true" }, `${n} days`))),
    loaded(async () => volume(await get("stats/messages", { days, tz }))),
    loaded(async () => {
      const { providers, tags } = await get("analytics/delivery", { days });
      return h("div", { class: "halves" },
        speed("By provider", providers, (name) => name),
        speed("By tag", tags, (name) => h("a", { href: `#/messages?tag=${encodeURIComponent(name)}` }, name)));
    }),
  ];
}

function volume({ data, totals, previous, thresholds, range }) {
  const tile = (label, name, show) =>
    h("div", { class: "card tile" }, quiet(label),
      h("strong", { class: totals[name] >= thresholds[name] && "over" }, show(totals[name])),
      quiet(`${previous[name] == null ? "No figure" : show(previous[name])} in the ${range.days} days before`));
  const before = previous.total / range.days;
  const parts = (row) => [
    ["good", row.delivered], ["bad", row.bounced + row.complained], ["plain", row.failed + row.rejected], ["warn", row.pending],
  ];
  const legend = { good: "Delivered", bad: "Bounced or complained", plain: "Failed or rejected", warn: "Pending" };
  const rates = (title, status, limit) => {
    const rate = (row) => Math.round((10_000 * row[status]) / (row.total - row.pending || 1)) / 100;
    return card(title, dailyChart({
      title, days: data, height: 150, unit: "%",
      stack: (row) => [[rate(row) >= limit ? "bad" : "plain", rate(row)]],
      describe: (row) => percent(rate(row)),
      line: { value: limit, label: `Providers act at ${limit}%` },
    }));
  };
  return [
    h("div", { class: "tiles" },
      tile("Messages", "total", count),
      tile("Delivered", "deliveryRate", percent),
      tile("Bounced", "bounceRate", percent),
      tile("Complaints", "complaintRate", percent)),
    card("Messages a day",
      dailyChart({
        title: "Messages a day", days: data, height: 220, stack: parts,
        describe: (row) => `${count(row.total)} messages, ${count(row.delivered)} delivered`,
        line: before > 0 && { value: before, label: "Average of the previous period" },
      }),
      h("p", { class: "legend" }, Object.entries(legend).map(([tone, text]) => h("span", { class: tone }, text)))),
    h("div", { class: "halves" },
      rates("Bounce rate", "bounced", thresholds.bounceRate),
      rates("Complaint rate", "complained", thresholds.complaintRate)),
  ];
}

const speed = (title, rows, name) =>
  card(title, rows.length
    ? h("div", { class: "figures" }, table({
      Name: (row) => name(row.name),
      Messages: (row) => count(row.total),
      Delivered: (row) => percent(row.deliveryRate),
      p50: (row) => duration(row.p50Ms),
      p95: (row) => duration(row.p95Ms),
    }, rows).element)
    : empty("Nothing to measure in this period."));
