// The one way in which a page changes something. An action is offered only to a key that may call
// its route, runs once at a time, says what came of it, and has the page read again.

import { h, put } from "../lib/dom.js";
import { fieldError, isAbandoned, messageOf } from "../lib/errors.js";
import { go, may, visit } from "../lib/visit.js";
import { refreshAll } from "../lib/watch.js";
import { openDialog } from "./dialogs.js";
import { field } from "./fields.js";
import { form } from "./forms.js";
import { button, loading, notice, tools } from "./layout.js";
import { announce, clearAnnouncements } from "./notices.js";

/**
 * @typedef {object} Question
 * @property {string} title
 * @property {string} confirm the label of the button that does it
 * @property {() => Child | Promise<Child>} ask what will follow, and any fields
 * @property {import("./forms.js").Submit} run returns what to announce
 * @property {boolean} [danger] it cannot be undone
 * @property {boolean} [repeatable] a retry cannot do it twice
 * @property {boolean} [onlyEdits] `run` gets only the fields that were edited
 * @property {string} [leadsTo] where the reader goes next, because it deletes what the page shows
 * @property {string} [mustType] what the reader has to type first
 */

/**
 * @typedef {object} Offer
 * @property {Route} route
 * @property {string} label
 * @property {string} [of] what it acts on, where a page has several buttons with this label
 * @property {boolean} [primary]
 */

/** @type {Set<string>} A page builds its buttons afresh, so they cannot hold this themselves. */
const running = new Set();

/**
 * @param {Offer} offer
 * @param {() => void} work
 */
const offered = ({ route, label, of, primary }, work) =>
  may(route) &&
  button(label, work, {
    "aria-label": of && `${label}: ${of}`,
    "data-key": `${label}: ${of}`, // so that a button with the focus never becomes another
    class: primary ? "primary" : null,
  });

/** A page shows a run of spaces as one. @param {string} text */
const asShown = (text) => text.toLowerCase().split(/\s+/).join(" ");

/**
 * A button that asks before it acts.
 * @param {Offer & Omit<Question, "confirm"> & {confirm?: string}} spec
 */
export const action = (spec) => offered(spec, () => ask({ confirm: spec.label, ...spec }));

/**
 * A button for what does no harm, such as a download.
 * @param {Offer & {run: () => Promise<Child | void>}} spec
 */
export const quickAction = (spec) =>
  offered(spec, async () => {
    const name = `${spec.route} ${spec.label} ${spec.of}`;
    if (running.has(name)) return;
    running.add(name);
    const slow = setTimeout(() => announce("warn", `${spec.label}: working…`), 500);
    try {
      const news = await spec.run();
      if (news) announce("good", news);
      else clearAnnouncements();
    } catch (error) {
      if (isAbandoned(error)) clearAnnouncements();
      else announce("bad", `${spec.label}: ${messageOf(error)}`);
    }
    clearTimeout(slow);
    running.delete(name);
    refreshAll();
  });

/** @param {Question} question */
export async function ask({ title, confirm, run, mustType, leadsTo, ...question }) {
  const { signal } = visit;
  const body = h("div", {}, loading());
  let close = () => {};
  openDialog(title, (closer) => {
    close = closer;
    return body;
  });

  /** @type {import("./forms.js").Submit} */
  async function submit({ typed, ...values }, ifStillHere) {
    if (mustType && asShown(typed) !== asShown(mustType)) {
      throw fieldError("typed", `This is not ${mustType}.`);
    }
    try {
      const news = await run(values, ifStillHere);
      close();
      if (leadsTo && !signal.aborted) go(leadsTo);
      if (news) announce("good", news);
    } finally {
      refreshAll();
    }
  }

  const before = button("Close", close);
  try {
    const typing = mustType && field(`To confirm, type ${mustType}`, "typed", { required: true });
    const fields = [await question.ask(), typing];
    put(body, form({ ...question, title, label: confirm, fields, submit, before }));
  } catch (error) {
    put(body, notice("bad", messageOf(error)), tools(before));
  }
  // Without a field, the focus goes to Close. So a key that is held down confirms nothing.
  const first = body.querySelector("input, select, textarea, button");
  if (first instanceof HTMLElement) first.focus();
}
