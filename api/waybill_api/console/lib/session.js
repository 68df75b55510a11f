// The key, which all tabs of a browser share.
//
// Unless it is remembered, it stays out of localStorage, and a new tab asks the others for it.
// localStorage holds only a random mark of the latest sign-in or sign-out. A tab's key counts
// while its own mark is the same, so a tab that slept through a sign-out has no key either.

import { randomId } from "./visit.js";

const tabs = new BroadcastChannel("waybill");

/** @type {(refusal?: string) => void} */
let listener = () => {};
let knownKey = currentKey();

export function currentKey() {
  return localStorage.getItem("key") ?? tabStorage().getItem("key");
}

/** What this tab has stored since the latest sign-in. All that is older is dropped first. */
export function tabStorage() {
  const mark = localStorage.getItem("mark") ?? "";
  if (sessionStorage.getItem("mark") !== mark) {
    sessionStorage.clear();
    sessionStorage.setItem("mark", mark);
  }
  return sessionStorage;
}

/** Whether the page still belongs to the key that is signed in. */
export const isUpToDate = () => currentKey() === knownKey;

/** @param {typeof listener} callback */
export function onKeyChange(callback) {
  listener = callback;
}

/**
 * @param {string} key
 * @param {boolean} remember
 */
export function signIn(key, remember) {
  forget();
  (remember ? localStorage : tabStorage()).setItem("key", key);
  notice();
}

/** @param {string} [refusal] */
export function signOut(refusal) {
  forget();
  notice(refusal);
}

function forget() {
  localStorage.removeItem("key");
  localStorage.setItem("mark", randomId());
}

/** @param {string} [refusal] */
function notice(refusal) {
  if (isUpToDate()) return;
  knownKey = currentKey();
  listener(refusal);
}

function follow() {
  tabStorage();
  notice();
  if (!currentKey()) tabs.postMessage({ wanted: localStorage.getItem("mark") });
}

/** @param {MessageEvent} event */
tabs.onmessage = ({ data }) => {
  const mark = localStorage.getItem("mark");
  if ("wanted" in data && currentKey()) tabs.postMessage({ mark, key: currentKey() });
  if (data.key && data.mark === mark && !currentKey()) {
    tabStorage().setItem("key", data.key);
    notice();
  }
};
addEventListener("storage", follow);
addEventListener("pageshow", follow);
