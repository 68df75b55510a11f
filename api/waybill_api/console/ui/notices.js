// What must be seen wherever the reader has scrolled to: an action's result, or a stale page.

import { find, h, patch, put } from "../lib/dom.js";
import { messageOf } from "../lib/errors.js";
import { button, notice, time } from "./layout.js";

const GOOD_NEWS_MS = 12_000;

let timer = 0;

/**
 * @param {"good" | "warn" | "bad"} tone
 * @param {Child} content
 */
export function announce(tone, content) {
  clearAnnouncements();
  const dismiss = button("Dismiss", clearAnnouncements);
  put(find("#announcements"), notice(tone, h("div", {}, content), dismiss));
  if (tone === "good") timer = setTimeout(clearAnnouncements, GOOD_NEWS_MS);
}

export function clearAnnouncements() {
  clearTimeout(timer);
  put(find("#announcements"));
}

/** @param {{error: unknown, since: Date} | null} stale */
export function showStaleness(stale) {
  const words = stale && [
    h("strong", {}, "This page is out of date. "),
    `${messageOf(stale.error)} It shows what was true at `,
    time(stale.since.toISOString()),
    ", and keeps trying.",
  ];
  patch(find("#staleness"), words && notice("warn", words));
  find("main").classList.toggle("stale", Boolean(stale));
}
