// Pausing, resuming, flushing and cancelling a selection of the queue.

import { call } from "../lib/api.js";
import { count, counted } from "../lib/format.js";
import { action } from "../ui/actions.js";
import { notice, paragraph } from "../ui/layout.js";

/** @typedef {Partial<Record<"destination" | "account" | "stream" | "key" | "tag", string | null>>} Selection */

const NAMED_DESTINATIONS = 5;
const COUNTING_MS = 2000;

const WORDS = {
  account: "of",
  stream: "in the stream",
  destination: "for",
  key: "sent with the key",
  tag: "with the tag",
};

/** @param {Selection} selection */
const given = (selection) => Object.entries(selection).filter(([, value]) => value);

/** @param {Selection} selection */
const identity = (selection) => JSON.stringify(given(selection).sort());

/** @param {Selection} selection */
export function describe(selection) {
  const parts = Object.entries(WORDS).flatMap(([name, words]) => {
    const value = selection[/** @type {keyof Selection} */ (name)];
    return value ? [`${words} ${value}`] : [];
  });
  return parts.length ? `mail ${parts.join(" ")}` : "all mail";
}

/** @param {Selection} selection */
const bodyOf = (selection) =>
  given(selection).length ? Object.fromEntries(given(selection)) : { all: true };

/**
 * @param {Api["QueueSelection"]} selectors
 * @returns {Selection}
 */
export const selectionOf = ({ account, stream, destination, keyId, tag }) => ({
  account,
  stream,
  destination,
  key: keyId,
  tag,
});

/**
 * @param {Selection} selection as the server spells it
 * @param {Api["QueueHold"][]} holds those in force
 */
export function queueActions(selection, holds) {
  // A hold has a provider's name in lower case.
  const own = identity({ ...selection, destination: selection.destination?.toLowerCase() });
  const isPaused = holds.some(
    (hold) => hold.reason === "paused" && identity(selectionOf(hold)) === own,
  );
  const toggle = isPaused ? resumeAction(selection) : pauseAction(selection);
  return [toggle, flushAction(selection), cancelAction(selection)];
}

/**
 * Ask the server what a selection covers now. One MX host can serve several destinations, so that
 * may be more than the row beside the button.
 * @param {Selection} selection
 * @param {(messages: string) => Child} say is given their number, in words
 * @param {AbortSignal} [signal]
 */
async function withExtent(selection, say, signal) {
  const query = { ...selection, limit: NAMED_DESTINATIONS };
  const { total, destinations, hasMore } = await call("GET /v1/admin/queue", { query, signal });
  const names = destinations.map((each) => `${each.destination} (${count(each.messages)})`);
  return [
    say(counted(total.messages, "message")),
    Boolean(selection.destination) &&
      names.length > 1 &&
      notice(
        "warn",
        `That name selects several destinations: ${names.join(", ")}${hasMore ? " and more" : ""}. `,
        "To act on less, filter by a recipient domain.",
      ),
  ];
}

/**
 * Counting is slow in a large backlog, which is when a pause must not have to wait for it.
 * @param {Selection} selection
 * @param {string} effect
 */
const effectAndExtent = async (selection, effect) => [
  paragraph(effect),
  await withExtent(
    selection,
    (messages) => paragraph(`It covers ${messages} now.`),
    AbortSignal.timeout(COUNTING_MS),
  ).catch(() => notice("warn", "The mail that it covers could not be counted.")),
];

/** @param {Selection} selection */
const pauseAction = (selection) =>
  action({
    route: "POST /v1/admin/queue/pause",
    label: "Pause",
    of: describe(selection),
    title: `Pause ${describe(selection)}?`,
    repeatable: true,
    ask: () => effectAndExtent(selection, "It is still accepted, and waits until you resume it."),
    async run() {
      const { messages } = await call("POST /v1/admin/queue/pause", { body: bodyOf(selection) });
      return `Paused ${describe(selection)}: ${counted(messages, "message")} so far.`;
    },
  });

/** @param {Selection} selection */
export const resumeAction = (selection) =>
  action({
    route: "POST /v1/admin/queue/resume",
    label: "Resume",
    of: describe(selection),
    title: `Resume ${describe(selection)}?`,
    repeatable: true,
    ask: () => paragraph("It starts to leave at once, unless another hold covers it."),
    async run() {
      const body = { ...bodyOf(selection), exact: true };
      const { lifted } = await call("POST /v1/admin/queue/resume", { body });
      return lifted.length ? `Resumed ${describe(selection)}.` : "That pause had ended already.";
    },
  });

/** @param {string | null} account null for every account */
export const releaseRestoredAction = (account) =>
  action({
    route: "POST /v1/admin/queue/resume",
    label: account ? "Release" : "Release all restored mail",
    of: account ? `restored mail of ${account}` : undefined,
    title: `Release the restored mail of ${account ?? "every account"}?`,
    confirm: "Release",
    danger: true,
    repeatable: true,
    ask: () =>
      paragraph("Some of it may have been delivered after the backup, and would arrive twice."),
    async run() {
      await call("POST /v1/admin/queue/resume", { body: { restored: true, account } });
      return `Released the restored mail of ${account ?? "every account"}.`;
    },
  });

/** @param {Selection} selection */
const flushAction = (selection) =>
  action({
    route: "POST /v1/admin/queue/flush",
    label: "Flush",
    of: describe(selection),
    title: `Retry ${describe(selection)} now?`,
    repeatable: true,
    ask: () =>
      effectAndExtent(
        selection,
        "Deferred mail becomes due, and its destinations' suspensions end. Pauses and limits stay.",
      ),
    async run() {
      const { flushed } = await call("POST /v1/admin/queue/flush", { body: bodyOf(selection) });
      return `Flushed ${counted(flushed, "deferred message")}.`;
    },
  });

/** @param {Selection} selection */
const cancelAction = (selection) =>
  action({
    route: "POST /v1/admin/queue/cancel",
    label: "Cancel",
    of: describe(selection),
    title: `Cancel ${describe(selection)}?`,
    confirm: "Cancel the mail",
    danger: true,
    mustType: "cancel",
    ask: () =>
      withExtent(selection, (messages) =>
        notice(
          "warn",
          `${messages} will never be sent, scheduled mail included. `,
          "Nor will matching mail that arrives before you confirm.",
        ),
      ),
    async run() {
      const { canceled, missed } = await call("POST /v1/admin/queue/cancel", {
        body: bodyOf(selection),
      });
      const rest = missed
        ? ` It missed ${counted(missed, "message")} with an attempt in progress.`
        : "";
      return `Cancelled ${counted(canceled, "message")}.${rest}`;
    },
  });
