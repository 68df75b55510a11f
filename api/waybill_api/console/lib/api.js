// The public API. The key is sent only in a header.

import { queryOf } from "./address.js";
import { ApiError, fieldError, isAbandoned } from "./errors.js";
import { currentKey, tabStorage } from "./session.js";
import { randomId, visit } from "./visit.js";

const READ_TIMEOUT_MS = 15_000;

/**
 * An operator's reads are recorded, except those that repeat an answer by its tag.
 * @type {WeakMap<AbortSignal, Map<string, {tag: string, answer: unknown}>>}
 */
const answersOfVisits = new WeakMap();

/**
 * Return the JSON answer. A read ends with its visit, and a write is always seen through.
 * @template {Route} R
 * @param {R} route
 * @param {CallOptions<R>} [options]
 * @returns {Promise<Answer<R>>}
 */
export async function call(route, options = {}) {
  if (route.startsWith("GET")) return read(route, options);
  // The key lasts, even over a reload, until we know what became of every try that used it.
  // So a retry cannot send twice.
  const slot = `pending ${accountOf(options)} ${route} ${urlOf(route, options)}`;
  const earlier = tabStorage().getItem(slot);
  const key = earlier ?? randomId();
  tabStorage().setItem(slot, key);
  try {
    const answer = await jsonOf(await request(route, options, { "Idempotency-Key": key }));
    tabStorage().removeItem(slot);
    return answer;
  } catch (error) {
    const isRefusal = error instanceof ApiError && !error.isUncertain;
    if (isRefusal && (!earlier || error.isReusedKey)) tabStorage().removeItem(slot);
    throw error;
  }
}

/**
 * @template {Route} R
 * @param {R} route
 * @param {CallOptions<R>} options
 */
async function read(route, options) {
  const answers = answersOfVisits.get(visit.signal) ?? new Map();
  answersOfVisits.set(visit.signal, answers);
  const url = urlOf(route, options);
  const known = answers.get(url);
  const signal =
    options.signal ?? AbortSignal.any([visit.signal, AbortSignal.timeout(READ_TIMEOUT_MS)]);
  const response = await request(route, { ...options, signal }, { "If-None-Match": known?.tag });
  if (response.status === 304) return known.answer;
  const answer = await jsonOf(response);
  if (response.headers.has("ETag")) answers.set(url, { tag: response.headers.get("ETag"), answer });
  return answer;
}

/**
 * @template {Route} R
 * @param {R} route
 * @param {CallOptions<R>} options
 * @param {Record<string, string | undefined>} [fields] further header fields
 */
export async function request(route, options, fields = {}) {
  const key = currentKey();
  const headers = Object.entries({
    Authorization: `Bearer ${key}`,
    "Content-Type": options.body ? "application/json" : undefined,
    // On the queue's routes this field would narrow the selection.
    "Waybill-Account": route.includes(" /v1/admin/") ? undefined : accountOf(options),
    ...fields,
  }).flatMap(([name, value]) => (value ? [[name, value]] : []));
  // The browser will not read a file that has changed, and `fetch` would report that as an outage.
  await options.file?.slice(0, 1).arrayBuffer().catch(changedFile);
  const response = await fetch(urlOf(route, options), {
    method: route.split(" ")[0],
    headers: Object.fromEntries(headers),
    body: options.file ?? (options.body ? JSON.stringify(options.body) : null),
    signal: options.signal,
    cache: "no-store",
  }).catch(noAnswer);
  if (key !== currentKey()) throw new DOMException("Its reader has signed out.", "AbortError");
  if (response.status < 400) return response;
  if (response.status === 401) dispatchEvent(new Event("unauthorized"));
  throw new ApiError(response.status, (await response.json().catch(() => null))?.error);
}

/**
 * Read every page of a list.
 * @template Row
 * @param {(cursor: string | null) => Promise<{data: Row[], nextCursor: string | null}>} load
 */
export async function everyRow(load) {
  /** @type {Row[]} */
  const rows = [];
  for (let page = await load(null); ; page = await load(page.nextCursor)) {
    rows.push(...page.data);
    if (!page.nextCursor) return rows;
  }
}

/**
 * Save an answer as a file. Its type is hidden from the browser, which must never run it.
 * @template {Route} R
 * @param {R} route
 * @param {CallOptions<R>} options
 * @param {string} name
 */
export async function download(route, options, name) {
  const content = await (await request(route, options)).blob().catch(noAnswer);
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  link.download = name;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

/** @param {{account?: string}} options */
const accountOf = (options) => options.account ?? visit.address.accountId ?? undefined;

/**
 * The URL is relative, so the console also works under a proxy's prefix.
 * @param {string} route
 * @param {{path?: Record<string, string>, query?: object}} options
 */
function urlOf(route, { path = {}, query = {} }) {
  const pattern = route.split(" /")[1];
  const filled = pattern.replace(/{(\w+)}/g, (_, name) => encodeURIComponent(path[name]));
  return filled + queryOf({ ...query });
}

/** @param {Response} response */
const jsonOf = (response) => (response.status === 204 ? null : response.json().catch(noAnswer));

/** @returns {never} */
function changedFile() {
  throw fieldError("file", "The file has changed since you chose it. Choose it again.");
}

/**
 * @param {Error} error
 * @returns {never}
 */
function noAnswer(error) {
  if (isAbandoned(error)) throw error;
  throw new ApiError(0, { message: "Waybill did not answer." });
}
