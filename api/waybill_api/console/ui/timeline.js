// A message's events, with their conversations and hashes.

import { h } from "../lib/dom.js";
import { duration, spoken } from "../lib/format.js";
import { code, disclosure, facts, paragraph, quiet, time, toneOf } from "./layout.js";

/** @type {Record<string, string>} */
const SPEAKERS = { C: "us", S: "them", "*": "note" };

/** @param {unknown[]} parts */
const dotted = (parts) => parts.filter(Boolean).join(" · ");

/** @param {Api["MessageView"]} message */
export function timeline({ waybill, createdAt }) {
  const latest = waybill.findLast((event) => event.detail?.transcript);
  const steps = waybill.map((event) => step(event, createdAt, event === latest));
  return h("ol", { class: "timeline" }, steps);
}

/**
 * @param {Api["EventView"]} event
 * @param {string} start
 * @param {boolean} isLatestConversation
 */
function step(event, start, isLatestConversation) {
  const detail = /** @type {Loose} */ (event.detail ?? {});
  const elapsed = Date.parse(event.at) - Date.parse(start);
  const remarks = dotted([
    detail.attempt && `attempt ${detail.attempt}`,
    detail.category && spoken(detail.category),
    detail.outcome === "unknown" && "outcome unknown, so a retry may repeat it",
    detail.late && "recorded late",
    detail.report && "reported by mail",
    detail.operatorId && "by an operator",
  ]);
  const when = [time(event.at), elapsed > 0 && ` · +${duration(elapsed)}`];
  return h(
    "li",
    { class: toneOf(event.type), "data-key": event.seq },
    h(
      "div",
      { class: "step" },
      h("strong", {}, spoken(event.type)),
      quiet(remarks),
      h("span", { class: "quiet when" }, when),
    ),
    event.summary && paragraph(event.summary),
    detail.transcript && conversation(event.seq, detail, isLatestConversation),
    disclosure(
      {
        key: `hash ${event.seq}`,
        kind: "hashes",
        summary: `#${event.seq} · ${event.hash.slice(0, 12)}`,
      },
      facts({ Hash: code(event.hash), Follows: code(event.prevHash) }),
    ),
  );
}

/**
 * @param {number} seq
 * @param {Loose} detail
 * @param {boolean} open
 */
function conversation(seq, { host, ip, tls, latencyMs, transcript }, open) {
  const about = dotted([host, ip, ip && (tls ?? "no TLS"), latencyMs >= 0 && duration(latencyMs)]);
  const summary = ["Conversation ", quiet(about)];
  return disclosure(
    { key: `conversation ${seq}`, kind: "conversation", summary, open },
    h("div", { class: "transcript" }, transcript.map(line)),
  );
}

/** @param {{dir: string, ms: number, text: string, base64?: string}} line */
function line({ dir, ms, text, base64 }) {
  const isRefusal = dir === "S" && /^[45]/.test(text);
  return h(
    "div",
    { class: isRefusal ? "refusal" : SPEAKERS[dir] },
    h("span", { class: "ms" }, `${ms} ms`),
    h("span", { class: "who" }, dir),
    h("span", {}, text, base64 && quiet(` (exact bytes, in base64: ${base64})`)),
  );
}
