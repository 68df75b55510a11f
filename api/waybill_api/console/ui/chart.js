// Daily charts. They are drawn at their element's own width, so their text keeps its size.

import { h, put, svg } from "../lib/dom.js";
import { count, day } from "../lib/format.js";

const [LEFT, RIGHT, TOP, BOTTOM] = [46, 8, 12, 22];

function roundUp(value) {
  const magnitude = 10 ** Math.floor(Math.log10(value));
  return [1, 2, 4, 6, 8, 10].map((step) => step * magnitude).find((top) => top >= value);
}

/** `stack` gives a day's parts as [class, value], and `line` is an optional horizontal marker. */
export function dailyChart({ title, days, stack, describe, line, height, unit = "" }) {
  const totals = days.map((row) => stack(row).reduce((sum, [, value]) => sum + value, 0));
  const top = roundUp(Math.max(...totals, (line?.value ?? 0) * 1.2, unit ? 0.1 : 2));
  const y = (value) => TOP + (height - TOP - BOTTOM) * (1 - value / top);

  function draw(width) {
    const step = (width - LEFT - RIGHT) / days.length;
    const level = (value, kind) => svg("line", { class: kind, x1: LEFT, x2: width - RIGHT, y1: y(value), y2: y(value) });
    const bar = (row, index) => {
      let base = 0;
      const place = { x: LEFT + step * (index + 0.12), width: step * 0.76 };
      return svg("g", {}, svg("title", {}, `${day(row.day)}: ${describe(row)}`), stack(row).map(([kind, value]) =>
        svg("rect", { class: kind, ...place, height: y(0) - y(value), y: y((base += value)) })));
    };
    const labelled = Math.ceil(70 / step);
    return svg("svg", { width, height, role: "img", "aria-label": title },
      [0, top / 2, top].map((value) => [level(value, "grid"),
        svg("text", { x: LEFT - 6, y: y(value) + 4, "text-anchor": "end" }, count(value) + unit)]),
      days.map(bar),
      days.map((row, index) => index % labelled === 0 && step * (days.length - index - 0.5) > 16 &&
        svg("text", { x: LEFT + step * (index + 0.5), y: height - 5, "text-anchor": "middle" }, day(row.day))),
      line && [level(line.value, "limit"), svg("text", { class: "limit", x: LEFT + 4, y: y(line.value) - 5 }, line.label)]);
  }

  const frame = h("div", { class: "chart" });
  let drawn = 0;
  new ResizeObserver(() => {
    if (frame.clientWidth && frame.clientWidth !== drawn) put(frame, draw((drawn = frame.clientWidth)));
  }).observe(frame);
  return frame;
}
