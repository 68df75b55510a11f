// The reader's place in each entry of the history: what is open, how far a list goes, and where
// the window is. Back, Forward and a reload all return to it.

import { isUpToDate, tabStorage } from "./session.js";
import { randomId } from "./visit.js";

const MAX_PLACES = 50;
const MAX_STORED_CHARACTERS = 1_000_000;

/** @type {Map<string, Loose>} The least recently shown comes first. */
const places = new Map(JSON.parse(tabStorage().getItem("places") ?? "[]"));

/** What a page keeps here must be JSON. @type {Loose} */
export let place = {};
let hasArrived = false;

history.scrollRestoration = "manual";

export function enterPlace() {
  if (!history.state?.place) history.replaceState({ place: randomId() }, "");
  const id = history.state.place;
  place = places.get(id) ?? {};
  hasArrived = false;
  places.delete(id);
  places.set(id, place);
  for (const old of [...places.keys()].slice(0, -MAX_PLACES)) places.delete(old);
}

/** Rows may arrive above the reader, so the window's place is measured from a row. */
export function leavePlace() {
  if (!hasArrived) return;
  const rows = [...document.querySelectorAll("main tr[data-key]")];
  const row = scrollY > 0 ? rows.find((each) => each.getBoundingClientRect().top >= 0) : undefined;
  place.window = {
    scrollY,
    row: row?.getAttribute("data-key"),
    rowTop: row?.getBoundingClientRect().top,
    focusedRow: document.activeElement?.closest("tr")?.getAttribute("data-key"),
  };
}

/**
 * @param {HTMLElement} main
 * @param {string} preferred selects what takes the focus, unless a row had it
 */
export function returnToPlace(main, preferred) {
  const { scrollY: top = 0, row, rowTop, focusedRow } = place.window ?? {};
  /** @param {string} [key] */
  const rowWith = (key) => main.querySelector(`tr[data-key="${CSS.escape(key ?? "")}"]`);
  const anchor = rowWith(row);
  if (anchor) scrollBy(0, anchor.getBoundingClientRect().top - rowTop);
  else scrollTo(0, top);
  hasArrived = true;
  if (main !== document.activeElement && main.contains(document.activeElement)) return;
  const wanted = rowWith(focusedRow)?.querySelector("a") ?? main.querySelector(preferred);
  if (wanted instanceof HTMLElement) wanted.focus({ preventScroll: Boolean(place.window) });
  else main.focus({ preventScroll: true });
}

/** Whether the reader has scrolled down, or is about to be taken back there. */
export const isScrolled = () => (hasArrived ? scrollY : place.window?.scrollY) > 0;

export function forgetPlaces() {
  places.clear();
  hasArrived = false;
}

/** @param {string} name of something that pages keep */
export function forgetEverywhere(name) {
  for (const each of places.values()) delete each[name];
}

addEventListener("pagehide", () => {
  leavePlace();
  let size = 0;
  const recent = [...places].reverse().filter((entry) => {
    size += JSON.stringify(entry).length;
    return size <= MAX_STORED_CHARACTERS;
  });
  if (isUpToDate()) tabStorage().setItem("places", JSON.stringify(recent.reverse()));
});
