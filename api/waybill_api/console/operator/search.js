// One search across all accounts.

import { addressOf } from "../lib/address.js";
import { call } from "../lib/api.js";
import { ApiError } from "../lib/errors.js";
import { href } from "../lib/visit.js";
import { watch } from "../lib/watch.js";
import { removeAction } from "../pages/suppressions.js";
import { field } from "../ui/fields.js";
import { filters } from "../ui/forms.js";
import { card, chip, empty, heading, link, quiet, time } from "../ui/layout.js";
import { longTable, PAGE_ROWS, pagedTable, table } from "../ui/tables.js";

/** @param {{account: string, accountId: string}} row */
const accountLink = ({ account, accountId }) => link(href(`accounts/${accountId}`), account);

/** @type {Columns<Api["FoundMessage"]>} */
const MESSAGES = {
  Accepted: (message) => time(message.createdAt),
  Status: (message) => [chip(message.status), " ", quiet(message.smtpCode)],
  To: ({ id, accountId, to }) => link(addressOf(accountId, `messages/${id}`), to || "(erased)"),
  Subject: (message) => message.subject,
  Account: accountLink,
};

/** @type {Columns<Api["FoundSuppression"]>} */
const SUPPRESSIONS = {
  Address: (entry) => entry.address,
  Account: accountLink,
  Reason: (entry) => chip(entry.reason),
  Stops: ({ stream }) => (stream ? `Only the stream ${stream}` : "All its mail"),
  Since: (entry) => time(entry.createdAt),
  Detail: (entry) => quiet(entry.detail),
  Action: (entry) => removeAction(entry, entry.accountId),
};

/** @type {Columns<Api["FoundDomain"]>} */
const DOMAINS = {
  Domain: ({ id, name, accountId }) => link(addressOf(accountId, `domains/${id}`), name),
  Account: accountLink,
  Status: (domain) => chip(domain.status),
  Mail: ({ id, accountId }) =>
    link(addressOf(accountId, "messages", { domain: id }), "Sent from it"),
};

/** @type {Columns<Api["ListedTenant"]>} */
const ACCOUNTS = {
  Account: ({ id, name }) => link(href(`accounts/${id}`), name),
  Status: ({ status }) => chip(status),
};

/** @param {PageAddress} address */
export function searchPage({ query }) {
  const search = query.get("q");
  const box = field("Address, domain, message id, Message-ID or account", "q", {
    type: "search",
    value: search,
    autofocus: true,
    class: "wide",
  });
  return [
    heading("Search"),
    filters(box, "Search"),
    search ? results(search) : card(null, empty("This searches the mail of every account.")),
  ];
}

/** @param {string} search */
function results(search) {
  /** @type {Promise<Api["SearchResult"]> | null} Both views want the first page at once. */
  let underway = null;

  /** @param {string | null} before */
  function read(before) {
    const query = { search, before, limit: PAGE_ROWS };
    if (before) return call("GET /v1/admin/messages", { query });
    underway ??= call("GET /v1/admin/messages", { query })
      .catch(asNothing)
      .finally(() => {
        underway = null;
      });
    return underway;
  }

  const others = watch(() => Promise.all([read(null), readAccounts(search)]));
  const redraw = () => others.redraw();
  const messages = pagedTable({
    label: "Messages",
    columns: MESSAGES,
    load: read,
    ifEmpty: "No message matches. An address, a domain or an id has to be whole.",
  });
  return [
    others.view(([{ suppressions, domains }, accounts]) => [
      accounts.length > 0 && card("Accounts", table("Accounts", ACCOUNTS, accounts)),
      domains.length > 0 &&
        card("Sending domains", longTable("Domains", DOMAINS, domains, { redraw })),
      suppressions.length > 0 &&
        card("Suppressions", longTable("Suppressions", SUPPRESSIONS, suppressions, { redraw })),
    ]),
    card("Messages", messages),
  ];
}

/** @param {string} search */
async function readAccounts(search) {
  if (search.includes("@") || search.length > 100) return [];
  if (!/^acc_[\w-]{22}$/.test(search)) {
    return (await call("GET /v1/admin/accounts", { query: { search, limit: 10 } })).data;
  }
  return [await call("GET /v1/admin/accounts/{account}", { path: { account: search } })];
}

/**
 * Text that can be no address or id may still be an account's name.
 * @param {unknown} error
 * @returns {Api["SearchResult"]}
 */
function asNothing(error) {
  if (!(error instanceof ApiError && error.fields[0]?.path === "search")) throw error;
  return { data: [], hasMore: false, nextCursor: null, suppressions: [], domains: [] };
}
