// Forms: reading them, submitting each only once at a time, and putting an error beside its field.

import { h, put } from "../lib/dom.js";
import { ApiError, fieldError, fieldFor, isAbandoned, messageOf } from "../lib/errors.js";
import { words } from "../lib/format.js";
import { place } from "../lib/place.js";
import { go, href, visit } from "../lib/visit.js";
import { button, link, notice, tools } from "./layout.js";
import { announce } from "./notices.js";

/**
 * A form's work may return an outcome. It may end after the reader has gone to another page or
 * account, so whatever it would open next goes through `ifStillHere`.
 * @typedef {(values: Loose, ifStillHere: (next: () => void) => void) => Promise<Child | void> | void} Submit
 */

/** @param {HTMLFormElement} element */
const controlsOf = (element) =>
  /** @type {HTMLInputElement[]} */ ([...element.querySelectorAll("input, select, textarea")]);

/** @param {HTMLFormElement} element */
export function valuesOf(element) {
  /** @type {Loose} */
  const values = {};
  for (const control of controlsOf(element)) {
    const { name, value, checked, dataset } = control;
    if ("many" in dataset) values[name] = [...(values[name] ?? []), ...(checked ? [value] : [])];
    else if (control.type === "checkbox") values[name] = checked;
    else if (control.type === "file") values[name] = control.files?.[0];
    else if (control.type === "textarea") values[name] = value;
    else if (!dataset.list) values[name] = value.trim();
    else values[name] = value === control.defaultValue ? JSON.parse(dataset.list) : words(value);
  }
  return values;
}

/**
 * Return the values of only the fields that have been edited.
 * @param {Loose} values
 * @param {Loose} saved what the server is known to have had
 */
const editsIn = (values, saved) =>
  Object.fromEntries(
    Object.entries(values).filter(
      ([name, value]) => JSON.stringify(value) !== JSON.stringify(saved[name]),
    ),
  );

/**
 * A blank field removes a value, and one that was not edited leaves it.
 * @param {string | undefined} text
 */
export const blankAsNull = (text) => (text === "" ? null : text);

/** @param {HTMLFormElement} element */
export function clearError(element) {
  for (const control of controlsOf(element)) control.ariaInvalid = null;
  for (const each of element.querySelectorAll(".problem")) put(each);
}

/**
 * Show an error beside the field that it names. Return that field, or null if there is none.
 * @param {HTMLFormElement} element
 * @param {unknown} error
 */
export function showAtField(element, error) {
  const [named] = error instanceof ApiError ? error.fields : [];
  const controls = controlsOf(element);
  const names = controls.map((control) => control.name);
  const control = named && controls.find(({ name }) => name === fieldFor(named.path, names));
  const slot = control?.closest(".field")?.querySelector(".problem");
  if (!control || !slot) return null;
  control.ariaInvalid = "true";
  put(slot, named.message[0].toUpperCase() + named.message.slice(1));
  return control;
}

/** @param {HTMLElement} element */
function bringToReader(element) {
  element.closest("details")?.setAttribute("open", "");
  element.focus({ preventScroll: true });
  (element.closest(".field") ?? element).scrollIntoView({ block: "nearest" });
}

/**
 * @param {object} options
 * @param {string} options.label of the button
 * @param {Child} options.fields
 * @param {Submit} options.submit
 * @param {string} [options.kind] the form's class
 * @param {boolean} [options.danger]
 * @param {boolean} [options.repeatable] whether a retry cannot do the work twice
 * @param {boolean} [options.onlyEdits] the other fields are left out, so a colleague's change stays
 * @param {string} [options.title] names the work in an error that comes after the form has gone
 * @param {boolean} [options.keepsDraft] what is typed then belongs to the reader's place
 * @param {Child} [options.before] other buttons
 * @param {Child} [options.after]
 */
export function form({ label, fields, submit, kind = "stacked", ...options }) {
  const outcome = h("div", { class: "outcome", tabindex: -1 });
  const style = options.danger ? "primary danger" : "primary";
  const submitter = label && button(label, () => {}, { type: "submit", class: style });

  /** @param {SubmitEvent} event */
  async function onsubmit(event) {
    event.preventDefault();
    if (!submitter || submitter.ariaDisabled) return;
    submitter.ariaDisabled = "true";
    clearError(element);
    put(outcome);
    const values = options.onlyEdits ? editsIn(valuesOf(element), saved) : valuesOf(element);
    try {
      const missing = controlsOf(element).find((each) => each.required && !each.value.trim());
      if (missing) throw fieldError(missing.name, "This is required.");
      const result = await submit(values, (next) => element.isConnected && next());
      if (result && !element.isConnected) announce("warn", result);
      else if (result) {
        put(outcome, result);
        bringToReader(outcome);
      }
    } catch (error) {
      if (isAbandoned(error)) return;
      // That try may have been saved, so its fields count as edited even if they are typed back.
      if (error instanceof ApiError && error.isUncertain) {
        for (const name of Object.keys(values)) delete saved[name];
      }
      const control = showAtField(element, error);
      const text = explain(error, options.repeatable);
      if (!element.isConnected)
        announce("bad", `“${options.title ?? label}” met an error. ${text}`);
      else if (!control) put(outcome, h("div", { role: "alert" }, notice("bad", text)));
      bringToReader(control ?? outcome);
    }
    submitter.ariaDisabled = null;
  }

  const buttons = tools(options.before, submitter, options.after);
  const element = h("form", { class: kind, novalidate: true, onsubmit }, fields, buttons, outcome);
  const saved = valuesOf(element);
  if (options.keepsDraft) keepDraft(element);
  return element;
}

/**
 * @param {unknown} error
 * @param {boolean} [repeatable]
 */
export function explain(error, repeatable) {
  if (!(error instanceof ApiError && error.isUncertain)) return messageOf(error);
  const advice = repeatable
    ? "Trying again is safe."
    : "Look whether it was, before you try again.";
  return `${error.message} It may have been done all the same. ${advice}`;
}

/** @param {HTMLFormElement} element */
function keepDraft(element) {
  const kept = place;
  for (const control of controlsOf(element)) {
    control.value = kept.draft?.[control.name] ?? control.value;
  }
  element.addEventListener("input", () => {
    kept.draft = Object.fromEntries(controlsOf(element).map(({ name, value }) => [name, value]));
  });
}

/**
 * Filters are kept in the URL, so that a link to a page includes them.
 * @param {Child} fields
 */
export function filters(fields, label = "Apply") {
  const { page, id, query } = visit.address;
  const path = id ? `${page}/${id}` : page;
  /** @param {Loose} values */
  const submit = (values) =>
    go(href(path, Object.fromEntries(Object.entries(values).filter(([, value]) => value))));
  const after = query.size > 0 && link(href(path), "Clear");
  return form({ label, fields, submit, kind: "inline", after });
}
