// Cards, chips, notices and the other small elements that pages share.

import { h, put } from "../lib/dom.js";
import { moment } from "../lib/format.js";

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

/** Fills an element with the result of `load`. Shows "Loading…" until then, or the error if it fails. */
export function loaded(load, element = h("div")) {
  put(element, h("p", { class: "empty loading", role: "status" }, "Loading…"));
  load().then(
    (content) => put(element, content),
    (error) => put(element, notice("bad", error.message, " ",
      h("button", { onclick: () => loaded(load, element) }, "Try again"))),
  );
  return element;
}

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
