// A template's variables and their values, as they are typed.

import { fieldError, messageOf } from "./errors.js";

/**
 * @param {string} text such as "name, plan?", where "?" marks what is optional
 * @returns {Api["TemplateVariable"][]}
 */
export const parseVariables = (text) =>
  [...text.matchAll(/([^\s,;?]+)\s*(\??)/g)].map(([, name, mark]) => ({ name, required: !mark }));

/** @param {Api["TemplateVariable"][]} variables */
export const showVariables = (variables) =>
  variables.map(({ name, required }) => (required === false ? `${name}?` : name)).join(", ");

/**
 * @param {string} name the field's
 * @param {string} text
 * @returns {Loose}
 */
export function parseValues(name, text) {
  let values;
  try {
    values = JSON.parse(text.trim() || "{}");
  } catch (error) {
    throw fieldError(name, `This is not JSON: ${messageOf(error)}`);
  }
  if (values instanceof Object && !Array.isArray(values)) return values;
  throw fieldError(name, 'This must be a JSON object, like {"name": "Reader"}.');
}
