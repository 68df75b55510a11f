// Tables, and lists that go on for pages.

import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { readRows } from "../lib/paging.js";
import { isScrolled, place } from "../lib/place.js";
import { watch } from "../lib/watch.js";
import { button, empty, notice, withBreaks } from "./layout.js";

export const PAGE_ROWS = 50;

/**
 * @template Row
 * @param {Columns<Row>} columns
 * @param {Row} row
 * @param {string} [key]
 */
export const tableRow = (columns, row, key) =>
  h(
    "tr",
    { "data-key": key },
    Object.entries(columns).map(([name, cell]) =>
      h("td", { "data-label": name }, withBreaks(h("div", {}, cell(row)))),
    ),
  );

/**
 * On a phone each row becomes a list. A table of `figures` scrolls sideways instead.
 * @template Row
 * @param {string} label
 * @param {Columns<Row>} columns
 * @param {Row[]} rows
 * @param {{key?: (row: Row) => string, figures?: boolean}} [options]
 */
export function table(label, columns, rows, { key = idOf, figures = false } = {}) {
  const names = Object.keys(columns).map((name) => h("th", { scope: "col" }, name));
  const lines = rows.map((row) => tableRow(columns, row, key(row)));
  return h(
    "div",
    { class: figures ? "table figures" : "table", role: "group", "aria-label": label, tabindex: 0 },
    h("table", {}, h("thead", {}, h("tr", {}, names)), h("tbody", {}, lines)),
  );
}

/** @param {unknown} row */
const idOf = (row) => /** @type {Loose} */ (row).id;

/**
 * @param {string} text
 * @param {() => void} work
 */
const more = (text, work) => h("div", { class: "more" }, button(text, work));

/**
 * A table of rows that are all at hand, and are shown a page at a time.
 * @template Row
 * @param {string} label
 * @param {Columns<Row>} columns
 * @param {Row[]} rows
 * @param {{redraw: () => void, figures?: boolean}} options
 */
export function longTable(label, columns, rows, { redraw, figures }) {
  const shown = place[`rows ${label}`] ?? PAGE_ROWS;
  const extend = () => {
    place[`rows ${label}`] = shown + PAGE_ROWS;
    redraw();
  };
  return [
    table(label, columns, rows.slice(0, shown), { figures }),
    rows.length > shown && more(`Show more of ${count(rows.length)}`, extend),
  ];
}

/**
 * A list that the API gives in pages. It stays up to date, and keeps the reader's place.
 * @template {{id: string}} Row
 * @param {object} list
 * @param {string} list.label
 * @param {Columns<Row>} list.columns
 * @param {import("../lib/paging.js").Loader<Row>} list.load
 * @param {Child} list.ifEmpty
 */
export function pagedTable({ label, columns, load, ifEmpty }) {
  const [kept, slot] = [place, `stretch ${label}`];
  const watched = watch(async () => {
    const stretch = kept[slot];
    const isHeld = stretch && (stretch.count > PAGE_ROWS || isScrolled());
    const found = await readRows(load, isHeld ? stretch : null);
    if (!isHeld && kept[slot] === stretch) {
      kept[slot] = found.rows.length ? { first: found.rows[0].id, count: PAGE_ROWS } : null;
    }
    return found;
  });
  const extend = () => {
    kept[slot] = { ...kept[slot], count: kept[slot].count + PAGE_ROWS };
    watched.refresh();
  };
  const restart = () => {
    kept[slot] = null;
    watched.refresh();
  };
  return watched.view(({ rows, hasMore, isBehind }) => [
    h(
      "div",
      {},
      isBehind && notice("plain", "There are newer rows. ", button("Show them", restart)),
    ),
    rows.length ? table(label, columns, rows) : empty(ifEmpty),
    hasMore && more("Show more", extend),
  ]);
}
