// The page that is shown now: its address, its reader, and a signal that ends its work.

import { addressOf, parseAddress } from "./address.js";

let leaving = new AbortController();

export const visit = {
  address: parseAddress(""),
  /** @type {Api["CallerView"] | null} */
  caller: null,
  signal: leaving.signal,
};

/** @param {PageAddress} address */
export function beginVisit(address) {
  leaving.abort();
  leaving = new AbortController();
  Object.assign(visit, { address, signal: leaving.signal });
  return leaving.signal;
}

/**
 * The server lists what a key may call, so the console has no rules of its own about that.
 * @param {Route} route
 */
export const may = (route) => visit.caller?.routes.includes(route) ?? false;

/**
 * The address of another page of the same account, or of the operators' pages.
 * @param {string} path
 * @param {Record<string, unknown>} [query]
 */
export const href = (path, query) => addressOf(visit.address.accountId, path, query);

/** @param {string} target */
export function go(target) {
  if (location.hash === target) dispatchEvent(new Event("hashchange"));
  else location.hash = target;
}

/** The browser has `crypto.randomUUID` only on HTTPS and localhost. */
export const randomId = () => crypto.getRandomValues(new BigUint64Array(2)).join("-");
