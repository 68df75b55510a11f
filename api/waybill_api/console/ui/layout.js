// Cards, chips, notices and the other small elements that pages share.

import { h } from "../lib/dom.js";
import { messageOf } from "../lib/errors.js";
import { breakPoints, moment, spoken } from "../lib/format.js";
import { place } from "../lib/place.js";
import { href, may } from "../lib/visit.js";

const TONES = {
  good: "delivered verified active enabled success dispatched pass live met intact alive complete ok",
  warn: `queued deferred pending scheduled paused reconnecting not_found warn held capped narrowed
    retrying`,
  bad: `bounced complained failed rejected suppressed disabled failed-permanent dead-letter expired
    fail stopped hard_bounce complaint spam_trap suspended revoked missed altered dead forbidden`,
};
const TONE_OF_WORD = new Map(
  Object.entries(TONES).flatMap(([tone, list]) => list.split(/\s+/).map((word) => [word, tone])),
);

/** @param {string} word */
export const toneOf = (word) => TONE_OF_WORD.get(word) ?? "plain";

/** @param {string} word */
export const chip = (word, tone = toneOf(word)) =>
  h("span", { class: `chip ${tone}` }, spoken(word));

/** @param {string | null} at */
export const time = (at) => at && h("time", { datetime: at, title: at }, moment(at));

/**
 * @param {string} target
 * @param {Child[]} text
 */
export const link = (target, ...text) => h("a", { href: target }, text);

/**
 * @param {string} id
 * @param {Child} [text]
 */
export const messageLink = (id, text = id) =>
  may("GET /v1/messages/{message}") ? link(href(`messages/${id}`), text) : text;

/** @param {Child[]} text */
export const quiet = (...text) => h("span", { class: "quiet" }, text);

/** @param {Child[]} text */
export const code = (...text) => h("code", {}, text);

/** @param {Child[]} text */
export const paragraph = (...text) => h("p", {}, text);

/** @param {string} text */
export const preformatted = (text) => h("pre", { tabindex: 0 }, text);

/**
 * @param {string} tone
 * @param {Child[]} content
 */
export const notice = (tone, ...content) => h("div", { class: `notice ${tone}` }, content);

/** @param {Child[]} text */
export const empty = (...text) => h("p", { class: "empty" }, text);

export const loading = () => h("p", { class: "empty loading" }, "Loading…");

/** @param {Child[]} content */
export const tools = (...content) => h("div", { class: "tools" }, content);

/**
 * @param {string} title
 * @param {Child[]} actions
 */
export const heading = (title, ...actions) =>
  h("div", { class: "heading" }, h("h1", {}, title), tools(actions));

/**
 * @param {Child} title
 * @param {Child[]} content
 */
export const card = (title, ...content) =>
  h("section", { class: "card" }, title && h("h2", {}, title), content);

/**
 * @param {string} label
 * @param {Child} figure
 * @param {Child} [remark]
 */
export const tile = (label, figure, remark) =>
  h("div", { class: "card tile" }, quiet(label), h("strong", {}, figure), quiet(remark));

/**
 * A long word may break, at its punctuation, so that it widens nothing. Other words stay whole.
 * @param {Element} element
 */
export function withBreaks(element) {
  for (const node of [...element.childNodes]) {
    const pieces = node instanceof Text ? breakPoints(node.data) : [];
    if (pieces.length > 1) node.replaceWith(...pieces.flatMap((piece) => [piece, h("wbr")]));
    else if (node instanceof Element) withBreaks(node);
  }
  return element;
}

/** @param {Record<string, Child>} entries those without a value are left out */
export const facts = (entries) =>
  h(
    "dl",
    { class: "facts" },
    Object.entries(entries).map(
      ([name, value]) => value && [h("dt", {}, name), withBreaks(h("dd", {}, value))],
    ),
  );

/**
 * The second click of a double click is ignored. By then another button may be under the pointer.
 * @param {Child} label
 * @param {(event: MouseEvent) => void} work
 * @param {Loose} [attributes]
 */
export function button(label, work, attributes = {}) {
  /** @param {MouseEvent} event */
  const onclick = (event) => (event.detail > 1 ? event.preventDefault() : work(event));
  return h("button", { type: "button", onclick, ...attributes }, label);
}

/**
 * @param {unknown} error
 * @param {() => void} retry
 */
export const problem = (error, retry) =>
  h(
    "div",
    { class: "notice bad", role: "alert" },
    messageOf(error),
    " ",
    button("Try again", retry),
  );

/**
 * A part that opens and closes. Whether it is open belongs to the reader's place.
 * @param {{key: string, summary: Child, open?: boolean, kind?: string}} options
 * @param {Child[]} content
 */
export function disclosure({ key, summary, open = false, kind }, ...content) {
  const kept = place;
  /** @param {{currentTarget: HTMLDetailsElement}} event */
  const ontoggle = ({ currentTarget }) => {
    if (currentTarget.isConnected) kept[`open ${key}`] = currentTarget.open;
  };
  const attributes = { class: kind, "data-key": key, open: kept[`open ${key}`] ?? open, ontoggle };
  return h("details", attributes, h("summary", {}, summary), content);
}

/**
 * @param {string} text
 * @param {string} what names it for a screen reader
 */
export function copyable(text, what) {
  /** @param {MouseEvent} event */
  async function copy(event) {
    const pressed = /** @type {HTMLElement} */ (event.currentTarget);
    getSelection()?.selectAllChildren(pressed.previousSibling ?? pressed);
    try {
      await navigator.clipboard.writeText(text);
      pressed.textContent = "Copied";
    } catch {
      pressed.textContent = "Selected"; // there is no clipboard on plain HTTP
    }
    setTimeout(() => pressed.replaceChildren("Copy"), 1500);
  }
  const copier = button("Copy", copy, { "aria-label": `Copy ${what}` });
  return h("span", { class: "copyable" }, code(text), copier);
}

/** @param {Child[]} items */
export const commas = (items) =>
  items.length > 0 && items.map((item, index) => [index > 0 && ", ", item]);
