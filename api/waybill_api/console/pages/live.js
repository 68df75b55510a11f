// The tail, newest first.

import { h, put } from "../lib/dom.js";
import { follow } from "../lib/event_stream.js";
import { place } from "../lib/place.js";
import { href, may, visit } from "../lib/visit.js";
import { statusesIn, statusFilter, streamChoice } from "../ui/choices.js";
import { listField } from "../ui/fields.js";
import { filters } from "../ui/forms.js";
import {
  button,
  card,
  chip,
  empty,
  heading,
  link,
  messageLink,
  quiet,
  time,
} from "../ui/layout.js";
import { table, tableRow } from "../ui/tables.js";

const MAX_ROWS = 500;
const MAX_CHARACTERS = 200;

/** @type {Columns<Loose>} */
const COLUMNS = {
  Time: (row) => time(row.at),
  Event: (row) => chip(row.type),
  To: (row) => messageLink(row.id, row.to || "(erased)"),
  Subject: (row) => row.subject,
  Detail: (row) => quiet(row.summary),
};

/** @param {string | null} text */
const clipped = (text) =>
  text && text.length > MAX_CHARACTERS ? `${text.slice(0, MAX_CHARACTERS)}…` : text;

/** @param {PageAddress} address */
export async function livePage({ query }) {
  const stream = await streamChoice(query.get("stream"), "Every stream");
  // The rows and the cursor belong to the place, so Back goes on where the reader left off.
  place.tail ??= { after: null, isPaused: false, rows: [] };
  /** @type {{after: string | null, isPaused: boolean, rows: Loose[]}} */
  const tail = place.tail;
  const { signal } = visit;
  const events = table("Events", COLUMNS, tail.rows, { key: (row) => row.seq });
  const body = /** @type {HTMLElement} */ (events.querySelector("tbody"));
  const invitation = may("POST /v1/emails") && [" ", link(href("send"), "Send a message"), "."];
  const nothing = empty("Nothing yet. Mail appears here as it moves.", invitation);
  const state = h("span", { class: "state", role: "status" });
  const toggle = button("", () => setPaused(!tail.isPaused));
  let running = new AbortController();

  function showWhetherEmpty() {
    events.hidden = tail.rows.length === 0;
    nothing.hidden = !events.hidden;
  }

  /** @param {Loose} event */
  function onEvent({ seq, at, type, summary, message: { id, to, subject } }) {
    const row = { seq, at, type, id, to, subject: clipped(subject), summary: clipped(summary) };
    tail.rows.unshift(row);
    tail.rows.splice(MAX_ROWS);
    body.prepend(tableRow(COLUMNS, row, seq));
    body.children[MAX_ROWS]?.remove();
    showWhetherEmpty();
  }

  /** @type {(word: string, why?: string) => void} */
  const onState = (word, why) => put(state, why && quiet(why, " "), chip(word));

  /**
   * Pausing frees the account's slot, and resuming catches up from the same place.
   * @param {boolean} isPaused
   */
  function setPaused(isPaused) {
    tail.isPaused = isPaused;
    running.abort();
    running = new AbortController();
    put(toggle, isPaused ? "Resume" : "Pause");
    onState(isPaused ? "paused" : "connecting");
    if (isPaused) return;
    follow({
      query: {
        status: statusesIn(query),
        stream: query.get("stream"),
        tag: query.getAll("tag"),
        replay: 50,
      },
      position: tail,
      signal: AbortSignal.any([signal, running.signal]),
      onEvent,
      onState,
    });
  }

  showWhetherEmpty();
  setPaused(tail.isPaused);
  return [
    heading("Live", state, toggle),
    filters([stream, listField("Tags", "tag", query.getAll("tag")), statusFilter(query)]),
    card(null, events, nothing),
  ];
}
