// Showing the page that the address names, to whoever is signed in.

import { parseAddress } from "./lib/address.js";
import { call } from "./lib/api.js";
import { find, h, patch, put } from "./lib/dom.js";
import { enterPlace, forgetPlaces, leavePlace, returnToPlace } from "./lib/place.js";
import { currentKey, onKeyChange, signOut } from "./lib/session.js";
import { beginVisit, href, visit } from "./lib/visit.js";
import { firstReads, watch } from "./lib/watch.js";
import { homePage, mayOpen, pageNamed } from "./page_table.js";
import { signInPage } from "./pages/sign_in.js";
import { closeDialogs } from "./ui/dialogs.js";
import { heading, loading, notice, problem } from "./ui/layout.js";
import { masthead } from "./ui/masthead.js";
import { clearAnnouncements } from "./ui/notices.js";

const main = find("main");

/** @param {string} [refusal] why the key was just given up */
async function show(refusal) {
  const address = parseAddress(location.hash);
  const focused = document.activeElement;
  const filter = visit.address.page === address.page && focused?.getAttribute("name");
  leavePlace();
  closeDialogs();
  const signal = beginVisit(address);
  enterPlace();
  main.ariaBusy = "true";
  put(main, loading());
  const content = await (currentKey() ? signedIn(address) : signedOut(refusal)).catch((error) => [
    heading("This page cannot be shown"),
    problem(error, () => show()),
  ]);
  if (signal.aborted) return;
  put(main, content);
  await firstReads();
  if (signal.aborted) return;
  main.ariaBusy = null;
  document.title = `${main.querySelector("h1")?.textContent ?? "Console"} · Waybill`;
  returnToPlace(main, filter ? `[name="${CSS.escape(filter)}"]` : "[autofocus]");
}

/** @param {string} [refusal] */
async function signedOut(refusal) {
  put(find("#masthead"), masthead(null));
  return signInPage(refusal);
}

/** @param {PageAddress} address */
async function signedIn(address) {
  put(find("#masthead"), masthead(visit.caller));
  const caller = await call("GET /v1/caller");
  const watched = watch(() => call("GET /v1/caller"), { every: 30_000, known: caller });
  watched.onAnswer((latest) => {
    visit.caller = latest;
    patch(find("#masthead"), masthead(latest));
  });
  if (!address.page) return redirect(href(await homePage()));
  const page = pageNamed(address.page);
  const view = address.id ? page?.detail : page?.view;
  if (!page || !view) return heading("There is no such page");
  if (!page.forOperators && !caller.account) {
    // A tenant's link names no account, but a message's id is enough to find it.
    const isMessage = address.page === "messages" && address.id;
    return redirect(isMessage ? href("search", { q: address.id }) : href("accounts"));
  }
  if (mayOpen(page)) return view(address);
  return [heading(page.title), notice("warn", h("p", {}, "This key may not open this page."))];
}

/** @param {string} target */
function redirect(target) {
  location.replace(target);
  return new Promise(() => {}); // the next visit takes over
}

onKeyChange((refusal) => {
  if (visit.caller) history.replaceState(null, "", "#/"); // the address was the last key's
  visit.caller = null;
  forgetPlaces();
  closeDialogs({ secrets: true });
  clearAnnouncements();
  show(refusal);
});
addEventListener("unauthorized", () => signOut("That key is unknown, revoked or expired."));
addEventListener("hashchange", () => show());
show();
