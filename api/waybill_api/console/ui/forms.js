// Fields, buttons and forms.

import { queryOf } from "../lib/api.js";
import { h, put } from "../lib/dom.js";
import { notice } from "./layout.js";

export const field = (label, attributes, tag = "input") =>
  h("label", {}, h("span", {}, label), h(tag, { autocomplete: "off", ...attributes }, tag === "textarea" && attributes.value));

/** `options` are values, or pairs of a value and its label. */
export const choice = (label, name, current, options) =>
  h("label", {}, h("span", {}, label), h("select", { name }, options.map((option) => {
    const [value, text] = Array.isArray(option) ? option : [option, option];
    return h("option", { value, selected: String(value) === String(current ?? "") }, text);
  })));

/** Runs `work` unless it is already running, and shows in `outcome` what it returns or throws. */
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

/** Filters are kept in the URL, so that a link to a page includes them. */
export const filters = (page, fields) =>
  form("Apply", fields, (values) => {
    const target = `#/${page}${queryOf(values)}`;
    if (location.hash === target) dispatchEvent(new Event("hashchange"));
    else location.hash = target;
  });
