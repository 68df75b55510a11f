// One message: what happened to it, and what can be done. The server does the explaining.

import { call, download } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { href, may } from "../lib/visit.js";
import { watch } from "../lib/watch.js";
import { action, quickAction } from "../ui/actions.js";
import { contentOf } from "../ui/content.js";
import {
  card,
  chip,
  code,
  commas,
  facts,
  heading,
  link,
  messageLink,
  notice,
  paragraph,
  quiet,
  time,
  toneOf,
} from "../ui/layout.js";
import { timeline } from "../ui/timeline.js";
import { eraseAction } from "./record.js";

/** @typedef {Api["MessageView"]} Message */

// An account may have only a few tails, and this page may be open in many tabs. So it polls.
const INTERVAL_MS = 2000;

/** @param {PageAddress} address */
export async function messagePage({ id }) {
  const read = () =>
    call("GET /v1/messages/{message}", { path: { message: id }, query: { content: false } });
  const watched = watch(read, { every: INTERVAL_MS, known: await read() });
  const content = contentOf(id, () => watched.redraw());
  return watched.view((message) => [
    heading(message.subject || (message.to ? "(no subject)" : "(erased)"), actions(message)),
    verdict(message),
    h("div", { class: "columns" }, card("What happened", timeline(message)), envelope(message)),
    card("Content", content(message)),
  ]);
}

/** @param {Message} message */
function actions({ id, to, actions, replays, status }) {
  const path = { message: id };
  const cancel = action({
    route: "POST /v1/messages/{message}/cancel",
    label: "Cancel",
    title: "Cancel this message?",
    confirm: "Cancel the message",
    danger: true,
    repeatable: true,
    ask: () => paragraph(`It will not be sent to ${to}.`),
    async run() {
      await call("POST /v1/messages/{message}/cancel", { path });
      return "The message is cancelled.";
    },
  });
  const replay = action({
    route: "POST /v1/messages/{message}/replay",
    label: "Replay",
    title: "Send this message again?",
    repeatable: true,
    ask: () => [
      paragraph(`${to} gets a new message with the same content.`),
      status === "delivered" && notice("warn", "This one was delivered, so they will have two."),
      replays.length > 0 && notice("warn", "It has already been replayed."),
    ],
    async run() {
      const copy = await call("POST /v1/messages/{message}/replay", { path });
      return ["Sent again as ", messageLink(copy.id), "."];
    },
  });
  const receipt = quickAction({
    route: "GET /v1/messages/{message}/receipt",
    label: "Download receipt",
    run: () => download("GET /v1/messages/{message}/receipt", { path }, `${id}.receipt.json`),
  });
  return [
    actions.includes("cancel") && cancel,
    actions.includes("replay") && replay,
    receipt,
    to && eraseAction(to),
  ];
}

/** @param {Message} message */
function verdict({ status, explanation, queue, replays, to, ...message }) {
  const isAhead = queue && Date.parse(queue.nextAttemptAt) > Date.now();
  const entry = message.suppression &&
    may("GET /v1/suppressions") && [
      " ",
      link(href("suppressions", { address: to }), "See the entry"),
    ];
  const copies = commas(replays.map((id) => messageLink(id)));
  return [
    h(
      "section",
      { class: `verdict ${toneOf(status)}` },
      h("p", { class: "headline" }, chip(status), " ", explanation.headline),
      paragraph([explanation.cause, explanation.advice].filter(Boolean).join(" ")),
      explanation.suppression && paragraph(explanation.suppression, entry),
      queue && paragraph(`It waits for ${queue.waitingFor}.`),
      isAhead && paragraph("It is due at ", time(queue.nextAttemptAt), "."),
      copies && paragraph("Replayed as ", copies, "."),
    ),
    !message.recordIntact && notice("bad", `Its record does not verify: ${message.recordProblem}.`),
  ];
}

/** @param {Message} message */
function envelope(message) {
  const headerId = /** @type {Loose | null} */ (message.waybill[0]?.detail)?.headerId;
  const metadata = Object.entries(message.metadata).map(([name, value]) => `${name}: ${value}`);
  const record = message.recordIntact
    ? [chip("intact"), " ", quiet("Its events and content match their hashes.")]
    : chip("altered");
  return card(
    "Message",
    facts({
      To: message.to ? link(href("messages", { to: message.to }), message.to) : "(erased)",
      From: message.from,
      Stream: message.stream,
      Tags: message.tags.join(", "),
      Metadata: metadata.join("\n"),
      Template: message.template && `${message.template.slug}, version ${message.template.version}`,
      Expires: time(message.expiresAt),
      "Replay of": message.replayOf && messageLink(message.replayOf),
      Id: code(message.id),
      "Message-ID": headerId && code(`<${headerId}>`),
      Record: record,
    }),
  );
}
