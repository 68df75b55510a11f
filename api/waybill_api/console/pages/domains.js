// The account's sending domains.

import { call } from "../lib/api.js";
import { count, spoken } from "../lib/format.js";
import { go, href } from "../lib/visit.js";
import { action } from "../ui/actions.js";
import { field } from "../ui/fields.js";
import { card, chip, heading, link, time } from "../ui/layout.js";
import { PAGE_ROWS, pagedTable } from "../ui/tables.js";

/** @param {(domain: Api["DomainView"]) => void} [onAdded] */
export const addDomainAction = (onAdded) =>
  action({
    route: "POST /v1/domains",
    label: "Add a domain",
    title: "Add a sending domain",
    confirm: "Add",
    primary: true,
    repeatable: true,
    ask: () =>
      field("Domain", "name", {
        required: true,
        hint: "What follows the @ in your From address, such as example.com.",
      }),
    async run({ name }, ifStillHere) {
      const domain = await call("POST /v1/domains", { body: { name } });
      ifStillHere(() => onAdded?.(domain));
      return `Added ${domain.name}.`;
    },
  });

export const domainsPage = () => [
  heading(
    "Domains",
    addDomainAction(({ id }) => go(href(`domains/${id}`))),
  ),
  card(
    null,
    pagedTable({
      label: "Domains",
      load: (before) => call("GET /v1/domains", { query: { before, limit: PAGE_ROWS } }),
      columns: {
        Domain: (domain) => link(href(`domains/${domain.id}`), domain.name),
        Status: (domain) => [
          chip(domain.status),
          domain.lost.map((record) => [" ", chip(`${spoken(record)} lost`, "bad")]),
        ],
        Sent: (domain) => count(domain.messagesSent),
        "Last check": (domain) => time(domain.lastCheckedAt) ?? "Never",
      },
      ifEmpty: "There are no domains. A live account sends only from one that it has verified.",
    }),
  ),
];
