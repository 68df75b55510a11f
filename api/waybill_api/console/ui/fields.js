// Labelled controls. Each has a place for its error, which `forms.js` fills.

import { h } from "../lib/dom.js";
import { spoken } from "../lib/format.js";

/** @typedef {string | [value: string, label: string]} Option */

let lastId = 0;

/** @param {Option} option */
const pairOf = (option) => (Array.isArray(option) ? option : [option, spoken(option)]);

/**
 * @param {string} id
 * @param {Child} hint
 */
const remarks = (id, hint) => [
  h("p", { id: `${id}-problem`, class: "problem" }),
  h("p", { id: `${id}-hint`, class: "hint" }, hint),
];

/**
 * @param {"input" | "select" | "textarea"} tag
 * @param {string} label
 * @param {Loose} attributes and optionally a `hint`
 * @param {Child} [content]
 */
function labelled(tag, label, { hint, ...attributes }, content) {
  const id = `field-${++lastId}`;
  const own = { id, autocomplete: "off", "aria-describedby": `${id}-problem ${id}-hint` };
  const parts = [h("label", { for: id }, label), h(tag, { ...own, ...attributes }, content)];
  const isCheckbox = attributes.type === "checkbox";
  const kind = isCheckbox ? "field check" : "field";
  return h("div", { class: kind }, isCheckbox ? parts.reverse() : parts, remarks(id, hint));
}

/**
 * @param {string} label
 * @param {string} name
 * @param {Loose} [attributes]
 */
export const field = (label, name, attributes = {}) =>
  labelled("input", label, { name, autocapitalize: "none", ...attributes });

/**
 * A field for a list with commas. While it is not edited, an item may hold a comma.
 * @param {string} label
 * @param {string} name
 * @param {string[]} items
 * @param {Loose} [attributes]
 */
export const listField = (label, name, items = [], attributes = {}) =>
  field(label, name, {
    value: items.join(", "),
    "data-list": JSON.stringify(items),
    ...attributes,
  });

/**
 * @param {string} label
 * @param {string} name
 * @param {Loose} [attributes]
 */
export const textArea = (label, name, { value, ...attributes } = {}) =>
  labelled("textarea", label, { name, rows: 4, ...attributes }, value);

/**
 * @param {string} label
 * @param {string} name
 * @param {Loose} [attributes]
 */
export const checkbox = (label, name, attributes = {}) =>
  field(label, name, { type: "checkbox", ...attributes });

/**
 * A value that is none of the options is offered too, so that the form says what the link does.
 * @param {string} label
 * @param {string} name
 * @param {string | null} current
 * @param {Option[]} options
 * @param {Loose} [attributes]
 */
export function choice(label, name, current, options, attributes = {}) {
  const pairs = options.map(pairOf);
  if (current && !pairs.some(([value]) => value === current)) pairs.push([current, current]);
  const items = pairs.map(([value, text]) =>
    h("option", { value, selected: value === (current ?? "") }, text),
  );
  return labelled("select", label, { name, ...attributes }, items);
}

/**
 * Checkboxes whose value is the list of those that are checked.
 * @param {string} legend
 * @param {string} name
 * @param {string[]} current
 * @param {string[]} options
 * @param {Child} [hint]
 */
export function checkboxes(legend, name, current, options, hint) {
  const id = `field-${++lastId}`;
  const boxes = [...new Set([...options, ...current])].map((value) => {
    const state = { value, checked: current.includes(value), "aria-describedby": `${id}-problem` };
    return h(
      "label",
      {},
      h("input", { type: "checkbox", name, "data-many": true, ...state }),
      value,
    );
  });
  return h(
    "fieldset",
    { class: "field", "aria-describedby": `${id}-hint` },
    h("legend", {}, legend),
    h("div", { class: "boxes" }, boxes),
    remarks(id, hint),
  );
}
