// The tail, newest first.

import { h, put } from "../lib/dom.js";
import { follow } from "../lib/event_stream.js";
import { gist } from "../lib/explain.js";
import { words } from "../lib/format.js";
import { choice, field, filters } from "../ui/forms.js";
import { STATUSES, card, chip, empty, heading, messageLink, quiet, time } from "../ui/layout.js";
import { table } from "../ui/tables.js";

const MAX_ROWS = 500;

export function livePage({ query, signal }) {
  const { element, body, row } = table({
    Time: (event) => time(event.at),
    Event: (event) => chip(event.type),
    To: ({ message }) => messageLink(message.id, message.to || "(erased)"),
    Subject: ({ message }) => message.subject,
    Detail: (event) => h("span", { class: "quiet clipped" }, gist(event.detail)),
  });
  const nothing = empty("Nothing yet. Mail appears here as it moves; ", h("a", { href: "#/send" }, "send a test message"), ".");
  const state = h("span", { class: "state", role: "status" }, chip("connecting"));
  const position = { after: null };
  let running;

  const onEvent = (event) => {
    const line = row(event);
    line.dataset.seq = event.seq;
    body.prepend(line);
    body.children[MAX_ROWS]?.remove();
    element.hidden = !(nothing.hidden = true);
  };
  const onState = (word, why) => put(state, why && quiet(why, " "), chip(word));
  const start = () => {
    running = new AbortController();
    const wanted = { status: query.status, stream: query.stream, tag: words(query.tag ?? ""), replay: 50 };
    follow({ query: wanted, position, signal: AbortSignal.any([signal, running.signal]), onEvent, onState });
  };
  // Pausing frees the account's slot, and resuming catches up from the same place.
  const toggle = ({ currentTarget: button }) => {
    const pausing = !running.signal.aborted;
    if (pausing) running.abort();
    else start();
    onState(pausing ? "paused" : "connecting");
    button.textContent = pausing ? "Resume" : "Pause";
  };

  element.hidden = true;
  start();
  return [
    heading("Live", state, h("button", { onclick: toggle }, "Pause")),
    filters("live", [
      choice("Status", "status", query.status, [["", "Any"], ...STATUSES]),
      field("Stream", { name: "stream", value: query.stream }),
      field("Tags", { name: "tag", value: query.tag, placeholder: "a, b" }),
    ]),
    card(null, element, nothing),
  ];
}
