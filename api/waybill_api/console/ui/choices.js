// Fields whose options come from the account, within the key's ties.

import { call, everyRow } from "../lib/api.js";
import { may, visit } from "../lib/visit.js";
import { checkboxes, choice, field } from "./fields.js";

const STATUSES = ["queued", "sending", "delivered", "bounced", "complained", "failed", "rejected"];

/** @param {URLSearchParams} query */
export const statusesIn = (query) =>
  query.getAll("status").flatMap((text) =>
    text
      .toLowerCase()
      .split(/\s*,\s*/)
      .filter(Boolean),
  );

/** @param {URLSearchParams} query */
export const statusFilter = (query) => checkboxes("Status", "status", statusesIn(query), STATUSES);

/** Return null if the key may not list them. */
export async function streamSlugs() {
  if (visit.caller?.streams) return visit.caller.streams;
  if (!may("GET /v1/streams")) return null;
  return (await call("GET /v1/streams")).data.map((stream) => stream.slug);
}

/**
 * Where a route covers every stream unless one is named, a tied key has to name one.
 * @param {URLSearchParams} query
 */
export const requiredStream = (query) => query.get("stream") ?? visit.caller?.streams?.[0] ?? null;

/**
 * @param {string | null} current
 * @param {string | null} blank what no choice means. With null, a tied key has to choose
 */
export async function streamChoice(current, blank) {
  const slugs = await streamSlugs();
  if (!slugs) return field("Stream", "stream", { value: current });
  /** @type {[string, string][]} */
  const options = slugs.map((slug) => [slug, slug]);
  if (blank || !visit.caller?.streams) options.unshift(["", blank ?? "Every stream"]);
  return choice("Stream", "stream", current, options);
}

export const readDomains = async () =>
  may("GET /v1/domains")
    ? everyRow((before) => call("GET /v1/domains", { query: { before } }))
    : [];

/**
 * @param {Api["DomainView"][]} domains
 * @param {string | null} current
 */
export function domainChoice(domains, current, mayBeBlank = true) {
  /** @type {[string, string][]} */
  const options = domains.map(({ id, name }) => [id, name]);
  if (mayBeBlank) options.unshift(["", "Every domain"]);
  return Boolean(domains.length || current) && choice("Sending domain", "domain", current, options);
}
