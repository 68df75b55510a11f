// Signing in, and choosing the page that the address names.

import { get, key } from "./lib/api.js";
import { h, put } from "./lib/dom.js";
import { domainsPage } from "./pages/domains.js";
import { livePage } from "./pages/live.js";
import { messagePage } from "./pages/message.js";
import { messagesPage } from "./pages/messages.js";
import { overviewPage } from "./pages/overview.js";
import { sendPage } from "./pages/send.js";
import { suppressionsPage } from "./pages/suppressions.js";
import { outboxPage, webhooksPage } from "./pages/webhooks.js";
import { field, form } from "./ui/forms.js";
import { card, chip, empty, notice } from "./ui/layout.js";

const PAGES = {
  live: livePage,
  messages: messagesPage,
  "messages/": messagePage,
  overview: overviewPage,
  domains: domainsPage,
  suppressions: suppressionsPage,
  webhooks: webhooksPage,
  "webhooks/": outboxPage,
  send: sendPage,
};

const [main, nav, badge] = ["main", "nav", "#account"].map((s) => document.querySelector(s));
let leaving = new AbortController();

function show(problem) {
  leaving.abort();
  leaving = new AbortController();
  nav.hidden = !key.get();
  if (!key.get()) {
    put(badge);
    put(main, signIn(problem));
    main.querySelector("input").focus();
    return;
  }
  const [, name, id, search] = location.hash.match(/^#\/([a-z]+)(?:\/([\w-]+))?(\?.*)?$/) ?? [, "live"];
  for (const link of nav.children) link.ariaCurrent = link.hash === `#/${name}` ? "page" : null;
  const page = id ? `${name}/` : name;
  const query = Object.fromEntries(new URLSearchParams(search));
  put(main, Object.hasOwn(PAGES, page)
    ? PAGES[page]({ id, query, signal: leaving.signal })
    : empty("There is no such page."));
  document.title = `${name[0].toUpperCase()}${name.slice(1)} · Waybill`;
  main.focus({ preventScroll: true });
  if (!badge.children.length) showAccount();
}

async function showAccount() {
  const out = h("button", { onclick: () => signOut() }, "Sign out");
  put(badge, out);
  const me = await get("me").catch(() => null); // the key may lack account:read
  if (me) put(badge, h("span", { class: "name" }, me.name), me.environment === "test" && chip("test"), out);
}

function signOut(problem) {
  key.forget();
  show(problem);
}

function signIn(problem) {
  const fields = [
    field("API key", { name: "key", type: "password", required: true, placeholder: "wb_…" }),
    h("label", { class: "check" }, h("input", { type: "checkbox", name: "remember" }), "Remember on this device"),
  ];
  const enter = (values) => {
    if (!/^wb_\w+$/.test(values.key.trim())) throw new Error("A key starts with wb_live_ or wb_test_.");
    key.set(values.key.trim(), values.remember);
    show();
  };
  return h("div", { class: "narrow" }, card(null,
    h("h1", {}, "Sign in"),
    h("p", {}, "The first start printed two keys, and ", h("code", {}, "waybill keys create"), " makes more."),
    problem && notice("bad", problem),
    form("Sign in", fields, enter, "stacked")));
}

addEventListener("hashchange", () => show());
addEventListener("unauthorized", () => key.get() && signOut("That key is unknown or revoked."));
show();
