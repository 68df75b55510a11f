// Signing in, and choosing the page that the address names.

import { get, key } from "./api.js";
import { h, put } from "./dom.js";
import { domainsPage } from "./domains.js";
import { livePage } from "./live.js";
import { messagesPage } from "./messages.js";
import { overviewPage } from "./overview.js";
import { card, chip, empty, field, form, notice } from "./parts.js";
import { sendPage } from "./send.js";
import { suppressionsPage } from "./suppressions.js";
import { waybillPage } from "./waybill.js";
import { outboxPage, webhooksPage } from "./webhooks.js";

const PAGES = {
  live: livePage,
  messages: messagesPage,
  "messages/": waybillPage,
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
