// Sending domains and their DNS records.

import { get, send } from "../lib/api.js";
import { h, put } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { action, field, form } from "../ui/forms.js";
import { card, chip, copyable, empty, facts, heading, loaded, quiet } from "../ui/layout.js";

export function domainsPage() {
  const list = h("div");
  const draw = () => loaded(async () => {
    const domains = [];
    let before;
    do {
      const page = await get("domains", { before });
      domains.push(...page.data);
      before = page.nextCursor;
    } while (before);
    return domains.length
      ? domains.map((domain) => domainCard(domain, draw))
      : card(null, empty("There are no domains. A live account sends only from one that it has verified."));
  }, list);
  const add = async ({ name }, element) => {
    await send("POST", "domains", { name });
    element.reset();
    draw();
  };
  return [
    heading("Domains"),
    form("Add domain", field("Domain", { name: "name", required: true, placeholder: "example.com" }), add),
    draw(),
  ];
}

function domainCard(domain, redraw) {
  const [status, outcome] = [h("span", {}, chip(domain.status)), h("div")];
  const verify = async () => {
    const result = await send("POST", `domains/${domain.id}/verify`);
    put(status, chip(result.status));
    return h("div", { role: "status" }, result.checks.map((check) => h("p", {}, chip(check.status), " ", check.detail)));
  };
  const remove = async () => {
    if (!confirm(`Delete ${domain.name} and its key?`)) return;
    await send("DELETE", `domains/${domain.id}`);
    redraw();
  };
  return card(null,
    h("div", { class: "heading" },
      h("h2", {}, domain.name, " ", status),
      h("div", { class: "tools" },
        h("a", { href: `#/messages?domain=${domain.id}` }, `${count(domain.messagesSent)} sent`),
        action("Verify", outcome, verify),
        !domain.messagesSent && action("Delete", outcome, remove))),
    outcome,
    h("details", { open: domain.status !== "verified" }, h("summary", {}, "Records to publish"),
      domain.records.map((record) => h("div", { class: "record" },
        h("p", {}, chip(record.importance), " ", record.description, " ", quiet(record.warning)),
        facts({ Name: copyable(record.name), [record.type]: copyable(record.value) })))));
}
