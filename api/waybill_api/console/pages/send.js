// A form that sends one message.

import { get, send } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { words } from "../lib/format.js";
import { field, form } from "../ui/forms.js";
import { card, heading, loaded, notice } from "../ui/layout.js";

const ROLES = ["bounce", "defer", "blocked", "late-bounce", "complaint"];

export const sendPage = () =>
  h("div", { class: "narrow" }, heading("Send a test message"), loaded(async () => {
    // These only fill in defaults. A key that may only send cannot read them, so errors are ignored.
    const [me, domains] = await Promise.all(["me", "domains"].map((path) => get(path).catch(() => null)));
    const domain = domains?.data.find(({ status }) => status === "verified")?.name ?? "example.com";
    const simulated = me?.environment === "test";
    const submit = async ({ tags, html, ...message }) => {
      const sent = await send("POST", "emails", { ...message, html: html || null, tags: words(tags) });
      location.hash = `#/messages/${sent.id}`;
    };
    return card(null,
      simulated
        ? notice("plain", `This account's mail goes to the simulator. Send to ${ROLES.map((r) => `${r}@`).join(", ")} to get that outcome.`)
        : notice("warn", "This sends real mail."),
      form("Send", [
        field("From", { name: "from", required: true, value: `hello@${domain}` }),
        field("To", { name: "to", required: true, value: simulated && "reader@example.org" }),
        field("Subject", { name: "subject", value: "Hello from Waybill" }),
        field("Text", { name: "text", rows: 4, value: "It works." }, "textarea"),
        field("HTML, if any", { name: "html", rows: 3 }, "textarea"),
        field("Tags", { name: "tags", placeholder: "a, b" }),
      ], submit, "stacked"));
  }));
