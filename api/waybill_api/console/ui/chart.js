// Daily charts. A day's figures are read by pointing at it, by touch or with the arrow keys.

import { h, svg } from "../lib/dom.js";
import { count, day } from "../lib/format.js";
import { place } from "../lib/place.js";

/** @param {number} value */
function roundUp(value) {
  const magnitude = 10 ** Math.floor(Math.log10(value));
  return (
    [1, 2, 4, 6, 8].map((step) => step * magnitude).find((top) => top >= value) ?? 10 * magnitude
  );
}

/**
 * @template {{day: string}} Day
 * @param {object} chart
 * @param {string} chart.title
 * @param {Day[]} chart.days
 * @param {(row: Day) => [tone: string, value: number][]} chart.stack
 * @param {(row: Day) => string} chart.describe
 * @param {{value: number, label: string} | false} chart.line a horizontal marker
 * @param {() => void} chart.redraw
 * @param {string} [chart.unit]
 */
export function dailyChart({ title, days, stack, describe, line, redraw, unit = "" }) {
  const totals = days.map((row) => stack(row).reduce((sum, [, value]) => sum + value, 0));
  const top = roundUp(Math.max(...totals, line ? line.value * 1.2 : 0, unit ? 0.1 : 2));
  const last = days.length - 1;
  const chosen = Math.min(place.day ?? last, last);
  const reading = `${day(days[chosen].day)}: ${describe(days[chosen])}`;

  /** @param {number} value */
  const y = (value) => `${100 * (1 - value / top)}%`;
  /** @param {number} slots */
  const across = (slots) => `${(100 * slots) / days.length}%`;
  /** @type {(value: number, kind: string) => SVGElement} */
  const level = (value, kind) =>
    svg("line", { class: kind, x2: "100%", y1: y(value), y2: y(value) });

  /** @param {number} index */
  function choose(index) {
    const within = Math.max(0, Math.min(index, last));
    if (within === chosen) return;
    place.day = within;
    redraw();
  }

  /** @param {PointerEvent} event */
  function point({ currentTarget, clientX }) {
    const { left, width } = /** @type {Element} */ (currentTarget).getBoundingClientRect();
    choose(Math.floor(((clientX - left) / width) * days.length));
  }

  /** @param {KeyboardEvent} event */
  function onkeydown(event) {
    /** @type {Record<string, number>} */
    const targets = { ArrowLeft: chosen - 1, ArrowRight: chosen + 1, Home: 0, End: last };
    if (!(event.key in targets)) return;
    event.preventDefault();
    choose(targets[event.key]);
  }

  const bars = days.map((row, index) => {
    let base = 0;
    return stack(row).map(([tone, value]) => {
      base += value;
      const box = {
        x: across(index + 0.12),
        width: across(0.76),
        y: y(base),
        height: y(top - value),
      };
      return value > 0 && svg("rect", { class: tone, ...box });
    });
  });
  const plot = svg(
    "svg",
    { "aria-hidden": "true" },
    svg("rect", { class: "chosen", x: across(chosen), width: across(1), height: "100%" }),
    [0, top / 2, top].map((value) => level(value, "grid")),
    bars,
    line && level(line.value, "limit"),
    line && svg("text", { x: 4, y: y(line.value), dy: -5 }, line.label),
  );
  const slider = {
    class: "plot",
    role: "slider",
    tabindex: 0,
    "aria-label": title,
    "aria-valuemin": 0,
    "aria-valuemax": last,
    "aria-valuenow": chosen,
    "aria-valuetext": reading,
  };
  /** @type {(kind: string, labels: string[]) => HTMLElement} */
  const axis = (kind, labels) =>
    h(
      "div",
      { class: kind, "aria-hidden": "true" },
      labels.map((text) => h("span", {}, text)),
    );
  return h(
    "div",
    { class: "chart" },
    axis(
      "values",
      [top, top / 2, 0].map((value) => count(value) + unit),
    ),
    h("div", { ...slider, onkeydown, onpointerdown: point, onpointermove: point }, plot),
    axis(
      "days",
      [days[0], days[last]].map((row) => day(row.day)),
    ),
    h("p", { class: "reading" }, reading),
  );
}
