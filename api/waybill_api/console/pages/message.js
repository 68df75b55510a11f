// One message: what happened to it, and the proof.

import { download, get, send } from "../lib/api.js";
import { h, put } from "../lib/dom.js";
import { gist, verdict } from "../lib/explain.js";
import { duration } from "../lib/format.js";
import { contentCard } from "../ui/content.js";
import { action } from "../ui/forms.js";
import { card, chip, facts, heading, loaded, messageLink, notice, quiet, time, toneOf } from "../ui/layout.js";

const REFRESH_MS = 2000;
const SPEAKERS = { C: "us", S: "them", "*": "note" };

export function messagePage({ id, signal }) {
  return loaded(async () => {
    let message = await get(`messages/${id}`);
    const [summary, events, outcome] = [h("div"), h("ol", { class: "timeline" }), h("div")];
    const draw = () => {
      put(summary, story(message));
      const fresh = message.waybill.slice(events.children.length);
      events.append(...fresh.map((event) => step(event, message)));
    };
    // Poll instead of opening a tail: an account may have only a few tails, and this page may be open in many tabs.
    const refresh = async (wait) => {
      await new Promise((resolve) => setTimeout(resolve, wait));
      if (signal.aborted || !message.queue) return;
      const latest = document.hidden ? message : await get(`messages/${id}`).catch(() => message);
      const changed = JSON.stringify([latest.queue, latest.waybill.length]) !== JSON.stringify([message.queue, message.waybill.length]);
      message = latest;
      if (changed) draw();
      refresh(Math.min(wait * 1.5, 15 * REFRESH_MS));
    };
    const replay = async () => {
      if (!confirm(`Send this message to ${message.to} again?`)) return null;
      const copy = await send("POST", `messages/${id}/replay`);
      return notice("good", "Sent again as ", messageLink(copy.id, copy.id), ".");
    };
    draw();
    refresh(REFRESH_MS / 4);
    return [
      heading(message.subject || "(no subject)",
        message.content && action("Replay", outcome, replay),
        action("Download receipt", outcome, () => download(`messages/${id}/receipt`, `${id}.receipt.json`))),
      outcome,
      summary,
      h("div", { class: "columns" }, card("What happened", events), envelope(message)),
      contentCard(message),
    ];
  });
}

function story(message) {
  const [headline, ...rest] = verdict(message);
  return [
    h("section", { class: `verdict ${toneOf(message.status)}` },
      h("p", { class: "headline" }, chip(message.status), " ", headline),
      h("p", {}, rest.filter(Boolean).join(" ")),
      message.queue && h("p", {}, `It waits for ${message.queue.waitingFor}`,
        new Date(message.queue.nextAttemptAt) > new Date() && [". It is due at ", time(message.queue.nextAttemptAt)], ".")),
    !message.recordIntact && notice("bad", `This record has been altered: ${message.recordProblem}.`),
  ];
}

const envelope = (message) =>
  card("Message", facts({
    To: message.to ? h("a", { href: `#/messages?to=${encodeURIComponent(message.to)}` }, message.to) : "(erased)",
    From: message.from,
    Stream: message.stream,
    Tags: message.tags.join(", "),
    Metadata: Object.entries(message.metadata).map(([name, value]) => `${name}: ${value}`).join("\n"),
    "Replay of": message.replayOf && messageLink(message.replayOf, message.replayOf),
    Id: h("code", {}, message.id),
    Record: message.recordIntact
      ? [h("span", { class: "chip good" }, "intact"), " ", quiet("Its events and content match their hashes.")]
      : h("span", { class: "chip bad" }, "altered"),
  }));

function step(event, message) {
  const { detail } = event;
  const elapsed = new Date(event.at) - new Date(message.createdAt);
  const remarks = [
    detail?.attempt && `attempt ${detail.attempt}`,
    detail?.category?.replaceAll("_", " "),
    detail?.outcome === "unknown" && "outcome unknown, so a retry may repeat it",
    detail?.late && "recorded late",
    detail?.report && "reported by mail",
  ];
  return h("li", { class: toneOf(event.type) },
    h("div", { class: "step" },
      h("strong", {}, event.type.replaceAll("_", " ")),
      quiet(remarks.filter(Boolean).join(" · ")),
      h("span", { class: "quiet when" }, time(event.at), elapsed > 0 && ` · +${duration(elapsed)}`)),
    gist(detail) && h("p", {}, gist(detail)),
    detail?.transcript && conversation(detail, event === message.waybill.findLast((e) => e.detail?.transcript)),
    h("details", { class: "hashes" }, h("summary", {}, `#${event.seq} · ${event.hash.slice(0, 12)}`),
      facts({ Hash: h("code", {}, event.hash), Follows: h("code", {}, event.prevHash) })));
}

function conversation(detail, open) {
  const summary = [detail.host, detail.ip, detail.host && (detail.tls ?? "no TLS"), detail.latencyMs != null && duration(detail.latencyMs)];
  return h("details", { class: "conversation", open },
    h("summary", {}, "Conversation ", quiet(summary.filter(Boolean).join(" · "))),
    h("div", { class: "transcript" }, detail.transcript.map((line) =>
      h("div", { class: SPEAKERS[line.dir] + (line.dir === "S" && /^[45]/.test(line.text) ? " refusal" : "") },
        h("span", { class: "ms" }, `${line.ms} ms`),
        h("span", { class: "who" }, line.dir),
        h("span", { title: line.base64 && `Exact bytes, in base64: ${line.base64}` }, line.text)))));
}
