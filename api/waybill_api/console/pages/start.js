// The steps from an empty account to its first real message.

import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { href, may, visit } from "../lib/visit.js";
import { watch } from "../lib/watch.js";
import { readDomains } from "../ui/choices.js";
import { dnsRecords, verifyAction } from "../ui/dns_records.js";
import {
  card,
  chip,
  code,
  heading,
  link,
  messageLink,
  notice,
  paragraph,
  preformatted,
} from "../ui/layout.js";
import { addDomainAction } from "./domains.js";

const DELIVERED = ["delivered", "complained"];

export function startPage() {
  const progress = watch(() => Promise.all([readDomains(), latestTry()]), { every: 5000 });
  const isTest = visit.caller?.account?.environment === "test";
  return [
    heading("Start"),
    isTest &&
      notice(
        "plain",
        "This is a test account. It needs no domain, and its mail reaches only the simulator. ",
        "For real mail, sign in with a key that starts with ",
        code("wb_live_"),
        ".",
      ),
    progress.view(([domains, message]) => {
      const domain = domains.find(({ status }) => status === "verified") ?? domains.at(0);
      const steps = [...(isTest ? [] : domainSteps(domain)), ...mailSteps(domain, message)];
      const current = steps.findIndex((step) => !step.isDone);
      return steps.map(({ title, isDone, content }, index) => {
        const state = isDone ? chip("done", "good") : index === current && chip("next", "warn");
        return card(
          [`${index + 1}. ${title} `, state],
          (isDone || index === current || Boolean(message)) && content,
        );
      });
    }),
  ];
}

/** Return the latest message that was delivered, or else the latest of all. */
async function latestTry() {
  if (!may("GET /v1/messages")) return undefined;
  const delivered = await call("GET /v1/messages", { query: { status: DELIVERED, limit: 1 } });
  return delivered.data[0] ?? (await call("GET /v1/messages", { query: { limit: 1 } })).data[0];
}

/** @param {Api["DomainView"]} [domain] */
function domainSteps(domain) {
  const isVerified = domain?.status === "verified";
  const page = () => domain && link(href(`domains/${domain.id}`), domain.name);
  const publishing = domain && [
    paragraph("Add this at your DNS host. It may take some minutes to be seen."),
    dnsRecords(
      domain,
      domain.records.filter((record) => record.required),
    ),
    paragraph(verifyAction(domain)),
    paragraph("A typing mistake in the name? Delete it on its page: ", page(), "."),
  ];
  const remedy =
    domain?.status === "disabled"
      ? paragraph("This domain is disabled. Enable it on its page: ", page(), ".")
      : publishing;
  return [
    {
      title: "Add your domain",
      isDone: Boolean(domain),
      content: paragraph(page() ?? addDomainAction()),
    },
    {
      title: "Publish its DKIM record",
      isDone: isVerified,
      content: isVerified
        ? paragraph("Large providers also want DMARC. That record is on the page of ", page(), ".")
        : remedy,
    },
  ];
}

/**
 * @param {Api["DomainView"]} [domain]
 * @param {Api["MessageSummary"]} [message]
 */
function mailSteps(domain, message) {
  const from = `hello@${domain?.name ?? "example.com"}`;
  const body = JSON.stringify({ from, to: "YOUR ADDRESS", subject: "Hello", text: "Hi" });
  const command = [
    `curl ${new URL("v1/emails", location.href)}`,
    '-H "Authorization: Bearer $WAYBILL_API_KEY"',
    `-d '${body}'`,
  ].join(" \\\n  ");
  const latest = message && [messageLink(message.id, `The message to ${message.to}`), " "];
  const isDelivered = DELIVERED.includes(message?.status ?? "");
  return [
    {
      title: "Send a first message",
      isDone: isDelivered,
      content: [
        message && paragraph(latest, chip(message.status)),
        !isDelivered &&
          paragraph(h("a", { class: "button primary", href: href("send") }, "Write it")),
      ],
    },
    {
      title: "Send from your application",
      isDone: false,
      content: [
        paragraph("Make it ", link(href("keys"), "a key of its own"), ", and call the API."),
        preformatted(command),
      ],
    },
  ];
}
