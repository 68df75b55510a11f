// Tables, with or without paging.

import { h, put } from "../lib/dom.js";
import { action } from "./forms.js";
import { empty, loaded } from "./layout.js";

/** `columns` maps each heading to a function from an item to its cell. */
export function table(columns, items = []) {
  const entries = Object.entries(columns);
  const row = (item) =>
    h("tr", {}, entries.map(([name, cell]) => h("td", { "data-label": name }, h("div", {}, cell(item)))));
  const body = h("tbody", {}, items.map(row));
  const head = h("thead", {}, h("tr", {}, entries.map(([name]) => h("th", { scope: "col" }, name))));
  return { element: h("table", {}, head, body), body, row };
}

/** `load` takes a cursor, and gives a page of the API. */
export const pagedTable = (columns, load, ifEmpty) =>
  loaded(async () => {
    const { element, body, row } = table(columns);
    const footer = h("div", { class: "more" });
    const outcome = h("div");
    const extend = async (cursor) => {
      const page = await load(cursor);
      body.append(...(page.data ?? page.items).map(row));
      put(footer, page.nextCursor && action("Show more", outcome, () => extend(page.nextCursor)));
    };
    await extend();
    return body.children.length ? [element, footer, outcome] : empty(ifEmpty);
  });
