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
  const isCurrent = sessionStorage.getItem("mark") === localStorage.getItem("mark");
  return localStorage.getItem("key") ?? (isCurrent ? sessionStorage.getItem("key") : null);
}

/** @param {typeof listener} callback */
export function onKeyChange(callback) {
  listener = callback;
}

/**
 * @param {string} key
 * @param {boolean} remember
 */
export function signIn(key, remember) {
  const mark = forget();
  sessionStorage.setItem("mark", mark);
  (remember ? localStorage : sessionStorage).setItem("key", key);
  notice();
}

/** @param {string} [refusal] */
export function signOut(refusal) {
  forget();
  notice(refusal);
}

function forget() {
  const mark = randomId();
  sessionStorage.clear();
  localStorage.removeItem("key");
  localStorage.setItem("mark", mark);
  return mark;
}

/** @param {string} [refusal] */
function notice(refusal) {
  if (currentKey() === knownKey) return;
  knownKey = currentKey();
  listener(refusal);
}

function follow() {
  if (sessionStorage.getItem("mark") !== localStorage.getItem("mark")) sessionStorage.clear();
  notice();
  if (!currentKey()) tabs.postMessage({ wanted: localStorage.getItem("mark") });
}

/** @param {MessageEvent} event */
tabs.onmessage = ({ data }) => {
  const mark = localStorage.getItem("mark");
  if ("wanted" in data && currentKey()) tabs.postMessage({ mark, key: currentKey() });
  if (data.key && data.mark === mark && !currentKey()) {
    sessionStorage.setItem("mark", data.mark);
    sessionStorage.setItem("key", data.key);
    notice();
  }
};
addEventListener("storage", follow);
addEventListener("pageshow", follow);
