"use strict";
// JSON as docs/proof.md allows it, and bytes. JSON.parse would hide a repeated key.

class Invalid extends Error {}

function demand(condition, problem) {
  if (!condition) throw new Invalid(problem);
}

const isObject = (value) => typeof value === "object" && value !== null && !Array.isArray(value);
const toHex = (bytes) => Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
const fromHex = (text) => Uint8Array.from(text.match(/../g) ?? [], (pair) => parseInt(pair, 16));
const fromBase64 = (text) => Uint8Array.from(atob(text), (each) => each.charCodeAt(0));
const utf8 = (text) => new TextEncoder().encode(text);
const joined = (...parts) => Uint8Array.from(parts.flatMap((part) => [...part]));
const sha256 = async (bytes) => new Uint8Array(await crypto.subtle.digest("SHA-256", bytes));

function parseStrictly(text) {
  const token = /[ \t\r\n]*("[^"\\]*(?:\\.[^"\\]*)*"|[-+.\w]+|[^ \t\r\n])/y;
  const peek = () => {
    const at = token.lastIndex;
    const next = token.exec(text)?.[1];
    token.lastIndex = at;
    return next;
  };
  const take = () => token.exec(text)?.[1];
  const items = (closer, read) => {
    if (peek() === closer) return take();
    for (let next = ","; next !== closer; next = take()) {
      demand(next === ",", "it is cut short, or is not JSON");
      read();
    }
  };
  const value = (depth) => {
    const next = take();
    demand(next !== undefined && depth < 200, "it is cut short, or is not JSON");
    if (next === "[") {
      const list = [];
      items("]", () => list.push(value(depth + 1)));
      return list;
    }
    if (next === "{") {
      const object = Object.create(null);
      items("}", () => {
        const name = value(depth + 1);
        demand(typeof name === "string" && take() === ":", "it is not JSON");
        demand(!(name in object), "an object has the same key twice");
        object[name] = value(depth + 1);
      });
      return object;
    }
    demand(/^("|(-?\d+|true|false|null)$)/.test(next), "it holds something that is no integer");
    const plain = JSON.parse(next);
    demand(typeof plain !== "string" || plain.isWellFormed(), "it holds text that is not Unicode");
    return plain;
  };
  // As the command does, this takes the array that `jq -s` puts around a file.
  token.lastIndex = /^[\s,[\]]*/.exec(text)[0].length;
  const parsed = value(0);
  demand(/^[\s,[\]]*$/.test(text.slice(token.lastIndex)), "something follows the end of the receipt");
  return parsed;
}

function canonical(value) {
  if (Array.isArray(value)) return `[${value.map(canonical).join(",")}]`;
  if (!isObject(value)) return JSON.stringify(value);
  const members = Object.keys(value).sort();
  return `{${members.map((name) => `${JSON.stringify(name)}:${canonical(value[name])}`).join(",")}}`;
}
