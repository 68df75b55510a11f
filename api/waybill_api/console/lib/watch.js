// Keeping a page true. Whatever it shows is read again, or the page says that it cannot be.

import { loading, problem } from "../ui/layout.js";
import { showStaleness } from "../ui/notices.js";
import { h, patch } from "./dom.js";
import { ApiError } from "./errors.js";
import { visit } from "./visit.js";

const USUAL_INTERVAL_MS = 10_000;
const RETRY_MS = 3000;
const REST_FACTOR = 10; // a slow read is followed by a rest this many times as long

/** @type {Set<Watch<unknown>>} Those of the present visit. */
const watches = new Set();
/** @type {Promise<unknown>[]} */
const firsts = [];

/** @template T */
class Watch {
  /** @type {{value: T, at: Date} | null} */
  answer = null;
  /** @type {unknown} */
  error = null;
  /** @type {(() => void)[]} */
  #listeners = [];
  #signal = visit.signal;
  #turn = 0;
  #timer = 0;
  #load;
  #every;

  /**
   * @param {() => Promise<T>} load
   * @param {number} every
   * @param {T} [known]
   */
  constructor(load, every, known) {
    this.#load = load;
    this.#every = every;
    watches.add(this);
    this.#signal.addEventListener("abort", () => {
      clearTimeout(this.#timer);
      watches.delete(this);
      reportStaleness();
    });
    if (known !== undefined) {
      this.answer = { value: known, at: new Date() };
      this.#rest(every);
    }
    if (!this.answer) awaitFirst(this.refresh());
  }

  /** Read now. If reads overlap, only the latest counts. */
  async refresh() {
    const turn = ++this.#turn;
    const began = performance.now();
    clearTimeout(this.#timer);
    const [result] = await Promise.allSettled([this.#load()]);
    if (this.#signal.aborted || turn !== this.#turn) return;
    if (result.status === "fulfilled") {
      this.answer = { value: result.value, at: new Date() };
      this.error = null;
      this.#rest(Math.max(this.#every, REST_FACTOR * (performance.now() - began)));
    } else {
      this.error = result.reason;
      const isRefusal =
        this.error instanceof ApiError && !this.error.isUncertain && this.error.status !== 429;
      if (!isRefusal) this.#rest(RETRY_MS);
      else if (this.answer) this.#rest(this.#every);
    }
    reportStaleness();
    this.redraw();
  }

  /** A hidden tab reads nothing. It catches up when it is shown. @param {number} ms */
  #rest(ms) {
    this.#timer = setTimeout(() => document.hidden || this.refresh(), ms);
  }

  redraw() {
    for (const listener of this.#listeners) listener();
  }

  /** @param {(value: T) => void} use is called now if there is an answer, and at each new one */
  onAnswer(use) {
    const listener = () => this.answer && use(this.answer.value);
    this.#listeners.push(listener);
    listener();
  }

  /**
   * Return an element that follows the answer. Only what differs is changed, so the focus and
   * the selection stay. `draw` must build its elements afresh, and cannot hold a form.
   * @param {(value: T) => Child} draw
   */
  view(draw) {
    const element = h("div", {}, loading());
    const listener = () => {
      if (this.answer) patch(element, draw(this.answer.value));
      else if (this.error)
        patch(
          element,
          problem(this.error, () => this.refresh()),
        );
    };
    this.#listeners.push(listener);
    listener();
    return element;
  }
}

/**
 * @template T
 * @param {() => Promise<T>} load
 * @param {{every?: number, known?: T}} [options] `known` stands for the first read
 */
export const watch = (load, { every = USUAL_INTERVAL_MS, known } = {}) =>
  new Watch(load, every, known);

/** @param {Promise<unknown>} read is one that the page needs before it is complete */
export const awaitFirst = (read) => firsts.push(read);

export const firstReads = () => Promise.all(firsts.splice(0));

export const refreshAll = () => Promise.all([...watches].map((each) => each.refresh()));

function reportStaleness() {
  const stale = [...watches].find((each) => each.error && each.answer);
  showStaleness(stale?.answer ? { error: stale.error, since: stale.answer.at } : null);
}

document.addEventListener("visibilitychange", () => document.hidden || refreshAll());
addEventListener("online", refreshAll);
addEventListener("offline", refreshAll);
