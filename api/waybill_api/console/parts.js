// The pieces that pages share.

import { queryOf } from "./api.js";
import { h, put } from "./dom.js";
import { moment } from "./format.js";

export const STATUSES = ["queued", "sending", "delivered", "bounced", "complained", "failed", "rejected"];

const TONES = {
  good: "delivered verified active success dispatched pass live",
  warn: "queued deferred pending scheduled paused reconnecting not_found",
  bad: `bounced complained failed rejected suppressed disabled failed-permanent dead-letter expired
    fail stopped hard_bounce complaint spam_trap`,
};

export const toneOf = (word) =>
  Object.keys(TONES).find((tone) => TONES[tone].split(/\s+/).includes(word)) ?? "plain";

export const chip = (word) => h("span", { class: `chip ${toneOf(word)}` }, word.replaceAll("_", " "));

export const time = (at) => h("time", { datetime: at, title: at }, moment(at));

export const messageLink = (id, ...text) => h("a", { href: `#/messages/${id}` }, text);

export const quiet = (...text) => h("span", { class: "quiet" }, text);

export const notice = (tone, ...text) =>
  h("div", { class: `notice ${tone}`, role: tone === "bad" ? "alert" : "status" }, text);

export const empty = (...text) => h("p", { class: "empty" }, text);

export const heading = (title, ...tools) =>
  h("div", { class: "heading" }, h("h1", {}, title), h("div", { class: "tools" }, tools));

export const card = (title, ...content) =>
  h("section", { class: "card" }, title && h("h2", {}, title), content);

export const facts = (entries) =>
  h("dl", { class: "facts" }, Object.entries(entries).map(([name, value]) =>
    value && [h("dt", {}, name), h("dd", {}, value)]));

export const field = (label, attributes, tag = "input") =>
  h("label", {}, h("span", {}, label), h(tag, { autocomplete: "off", ...attributes }, tag === "textarea" && attributes.value));

/** `options` are values, or pairs of a value and its label. */
export const choice = (label, name, current, options) =>
  h("label", {}, h("span", {}, label), h("select", { name }, options.map((option) => {
    const [value, text] = Array.isArray(option) ? option : [option, option];
    return h("option", { value, selected: String(value) === String(current ?? "") }, text);
  })));

/** Fills an element with what `load` gives, showing the wait and any failure. */
export function loaded(load, element = h("div")) {
  put(element, h("p", { class: "empty loading", role: "status" }, "Loading…"));
  load().then(
    (content) => put(element, content),
    (error) => put(element, notice("bad", error.message, " ",
      h("button", { onclick: () => loaded(load, element) }, "Try again"))),
  );
  return element;
}

/** Runs `work` once at a time, and shows in `outcome` what it returns or throws. */
async function attempt(button, outcome, work) {
  if (button.ariaDisabled) return;
  button.ariaDisabled = "true";
  try {
    put(outcome, await work());
  } catch (error) {
    put(outcome, notice("bad", error.message));
  }
  button.ariaDisabled = null;
}

export const action = (label, outcome, work) =>
  h("button", { type: "button", onclick: (event) => attempt(event.currentTarget, outcome, work) }, label);

export function form(label, fields, work, layout = "inline") {
  const button = h("button", { class: "primary" }, label);
  const outcome = h("div", { class: "outcome" });
  const onsubmit = (event) => {
    event.preventDefault();
    attempt(button, outcome, () => work(Object.fromEntries(new FormData(event.target)), event.target));
  };
  return h("form", { class: layout, onsubmit }, fields, button, outcome);
}

/** Filters live in the address, so that a link to a page is a link to its view. */
export const filters = (page, fields) =>
  form("Apply", fields, (values) => {
    const target = `#/${page}${queryOf(values)}`;
    if (location.hash === target) dispatchEvent(new Event("hashchange"));
    else location.hash = target;
  });

export function copyable(text) {
  const code = h("code", {}, text);
  const onclick = async (event) => {
    const button = event.currentTarget;
    getSelection().selectAllChildren(code);
    const copied = await navigator.clipboard?.writeText(text).then(() => true, () => false);
    button.textContent = copied ? "Copied" : "Selected";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  };
  return h("span", { class: "copyable" }, code, h("button", { type: "button", onclick }, "Copy"));
}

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
