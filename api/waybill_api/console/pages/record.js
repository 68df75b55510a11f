// The account's record as a whole: verifying it, exporting it, and erasing a recipient from it.

import { call, download } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { fieldError } from "../lib/errors.js";
import { count, counted } from "../lib/format.js";
import { forgetEverywhere } from "../lib/place.js";
import { may, visit } from "../lib/visit.js";
import { watch } from "../lib/watch.js";
import { action, quickAction } from "../ui/actions.js";
import { field } from "../ui/fields.js";
import { card, copyable, facts, heading, paragraph, tools } from "../ui/layout.js";

export function recordPage() {
  const verify = quickAction({
    route: "GET /v1/account/verify",
    label: "Verify the chain",
    async run() {
      // A long chain takes minutes, so this read has no timeout.
      const chain = await call("GET /v1/account/verify", { signal: visit.signal });
      if (chain.intact) return `The chain is intact: ${count(Number(chain.checked))} events.`;
      throw new Error(`it is broken at event ${chain.brokenAt}: ${chain.problem}`);
    },
  });
  const exportChain = quickAction({
    route: "GET /v1/audit/export",
    label: "Export the chain",
    run: () => download("GET /v1/audit/export", {}, "chain.jsonl"),
  });
  const exportRecipient = action({
    route: "GET /v1/audit/recipient",
    label: "Export a recipient",
    title: "Export all that is stored about an address",
    confirm: "Export",
    repeatable: true,
    ask: () => field("Address", "address", { required: true }),
    run: ({ address }) =>
      download("GET /v1/audit/recipient", { query: { address } }, "recipient.jsonl"),
  });
  return [
    heading("Record"),
    card(
      "Proof",
      paragraph(
        "Every event is in a signed hash chain. To prove one delivery, download the receipt from ",
        "its message's page. Anyone can check it with ",
        h("a", { href: "verify" }, "the verifier"),
        ". They need no API key, only the public key that signs it. Give them that beforehand.",
      ),
      may("GET /v1/audit/checkpoints") && publicKey(),
      tools(verify, exportChain),
    ),
    card(
      "A recipient's data",
      paragraph("Answer a request to see or to erase what this account holds about a person."),
      tools(exportRecipient, eraseAction()),
    ),
  ];
}

const publicKey = () =>
  watch(() => call("GET /v1/audit/checkpoints", { query: { limit: 1 } }), { every: 60_000 }).view(
    ({ publicKey }) => facts({ "Public key": copyable(publicKey, "Public key") }),
  );

/** @param {string} [known] the address, if the page is about one */
export const eraseAction = (known) =>
  action({
    route: "POST /v1/erasures",
    label: known ? "Erase the recipient" : "Erase a recipient",
    title: known ? `Erase ${known}?` : "Erase a recipient",
    confirm: "Erase",
    danger: true,
    repeatable: true,
    mustType: known,
    ask: () => [
      paragraph(
        "Their waiting mail is cancelled. Their address, subjects, content and conversations are ",
        "removed from every message to them. This cannot be undone. A suppression stays in force.",
      ),
      !known && field("Address", "address", { required: true }),
      !known && field("The address again", "again", { required: true }),
    ],
    async run({ address = known, again = known }) {
      if (again !== address) throw fieldError("again", "The two addresses differ.");
      const erased = await call("POST /v1/erasures", { body: { address } });
      forgetEverywhere("tail"); // Live's rows name the recipient
      return `Erased ${counted(erased.messages, "message")} and ${counted(erased.events, "event")}.`;
    },
  });
