// The top of every page: who is signed in, and the pages that they may open.

import { addressOf } from "../lib/address.js";
import { find, h } from "../lib/dom.js";
import { signOut } from "../lib/session.js";
import { visit } from "../lib/visit.js";
import { mayOpen, nameOf, PAGES } from "../page_table.js";
import { button, chip } from "./layout.js";

/** @param {Api["CallerView"] | null} caller */
export function masthead(caller) {
  const icon = h("img", { src: "console/icon.svg", alt: "", width: 22, height: 22 });
  const skip = button("Skip to the page", () => find("main").focus(), { class: "skip" });
  const brand = h("a", { class: "brand", href: "#/" }, icon, "Waybill");
  if (!caller) return h("div", { class: "bar" }, brand);
  const { account, operator } = caller;
  const who = operator ? [name(operator.name), chip(operator.role)] : account && badge(account);
  const own = h(
    "div",
    { id: "caller" },
    who,
    button("Sign out", () => signOut()),
  );
  return [
    h("div", { class: "bar" }, skip, brand, navigation(Boolean(operator)), own),
    operator &&
      account &&
      h(
        "div",
        { class: "bar opened" },
        h("div", { id: "opened" }, badge(account)),
        navigation(false),
      ),
  ];
}

/** @param {string} text */
const name = (text) => h("strong", { class: "name", title: text }, text);

/** @param {Api["CallerAccount"]} account */
const badge = (account) => [
  name(account.name),
  account.environment === "test" && chip("test"),
  account.status !== "active" && chip(account.status),
];

/** @param {boolean} forOperators */
function navigation(forOperators) {
  const links = PAGES.filter((page) => page.forOperators === forOperators && mayOpen(page)).map(
    (page) => {
      const href = addressOf(forOperators ? null : visit.address.accountId, nameOf(page));
      return h(
        "a",
        { href, "aria-current": nameOf(page) === visit.address.page && "page" },
        page.title,
      );
    },
  );
  return h(
    "nav",
    { "aria-label": forOperators ? "Operators' pages" : "The account's pages" },
    links,
  );
}
