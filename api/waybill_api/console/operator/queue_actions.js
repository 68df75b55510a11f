// Pausing, resuming, flushing and cancelling a selection of the queue.

import { call } from "../lib/api.js";
import { counted } from "../lib/format.js";
import { action } from "../ui/actions.js";
import { notice, paragraph } from "../ui/layout.js";

/** @typedef {Partial<Record<"destination" | "account" | "stream" | "key" | "tag", string | null>>} Selection */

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
 * @param {Api["QueueHold"]} hold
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
 * Whether resuming `selection` lifts this hold: it does if the hold has all of its selectors.
 * @param {Selection} selection
 * @param {Api["QueueHold"]} hold
 */
function lifts(selection, hold) {
  const own = Object.fromEntries(given(selectionOf(hold)));
  const hasAll = given(selection).every(
    ([name, value]) => own[name]?.toLowerCase() === value?.toLowerCase(),
  );
  return hold.reason === "paused" && hasAll;
}

/**
 * @param {Selection} selection
 * @param {Api["QueueHold"][]} holds those in force
 */
export function queueActions(selection, holds) {
  const isPaused = holds.some(
    (hold) => lifts(selection, hold) && given(selectionOf(hold)).length === given(selection).length,
  );
  const toggle = isPaused ? resumeAction(selection, holds) : pauseAction(selection);
  return [toggle, flushAction(selection), cancelAction(selection)];
}

/** @param {Selection} selection */
const pauseAction = (selection) =>
  action({
    route: "POST /v1/admin/queue/pause",
    label: "Pause",
    of: describe(selection),
    title: `Pause ${describe(selection)}?`,
    repeatable: true,
    ask: () => paragraph("It is still accepted, and waits until you resume it."),
    async run() {
      const { messages } = await call("POST /v1/admin/queue/pause", { body: bodyOf(selection) });
      return `Paused ${describe(selection)}: ${counted(messages, "message")} so far.`;
    },
  });

/**
 * @param {Selection} selection
 * @param {Api["QueueHold"][]} holds
 */
export function resumeAction(selection, holds) {
  const lifted = holds.filter((hold) => lifts(selection, hold));
  const names = lifted.map((hold) => describe(selectionOf(hold))).join("; ");
  return action({
    route: "POST /v1/admin/queue/resume",
    label: "Resume",
    of: describe(selection),
    title: `Resume ${describe(selection)}?`,
    repeatable: true,
    ask: () =>
      lifted.length > 1
        ? notice("warn", `This lifts ${lifted.length} pauses, of ${names}.`)
        : paragraph("It starts to leave at once, unless another hold covers it."),
    async run() {
      const result = await call("POST /v1/admin/queue/resume", { body: bodyOf(selection) });
      return `Lifted ${counted(result.lifted.length, "pause")}.`;
    },
  });
}

export const releaseRestoredAction = () =>
  action({
    route: "POST /v1/admin/queue/resume",
    label: "Release",
    title: "Release the mail that a restore holds?",
    danger: true,
    ask: () =>
      paragraph("Some of it may have been delivered after the backup, and would arrive twice."),
    async run() {
      await call("POST /v1/admin/queue/resume", { body: { restored: true } });
      return "The restored mail is released.";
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
      paragraph(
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
    async ask() {
      const body = { ...bodyOf(selection), dryRun: true };
      const { canceled } = await call("POST /v1/admin/queue/cancel", { body });
      return notice(
        "warn",
        `${counted(canceled, "message")} will never be sent, scheduled mail included.`,
      );
    },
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
