// Every page, and what a key must be able to call to open it.

import { call } from "./lib/api.js";
import { may, visit } from "./lib/visit.js";
import { accountPage } from "./operator/account.js";
import { accountsPage } from "./operator/accounts.js";
import { auditPage } from "./operator/audit.js";
import { destinationsPage, nodesPage } from "./operator/cluster.js";
import { operatorsPage } from "./operator/operators.js";
import { queuePage } from "./operator/queue.js";
import { searchPage } from "./operator/search.js";
import { sourcesPage } from "./operator/sources.js";
import { domainPage } from "./pages/domain.js";
import { domainsPage } from "./pages/domains.js";
import { keysPage } from "./pages/keys.js";
import { livePage } from "./pages/live.js";
import { messagePage } from "./pages/message.js";
import { messagesPage } from "./pages/messages.js";
import { outboxMessagePage } from "./pages/outbox.js";
import { overviewPage } from "./pages/overview.js";
import { recordPage } from "./pages/record.js";
import { sendPage } from "./pages/send.js";
import { startPage } from "./pages/start.js";
import { streamsPage } from "./pages/streams.js";
import { suppressionsPage } from "./pages/suppressions.js";
import { templatePage } from "./pages/template.js";
import { templatesPage } from "./pages/templates.js";
import { webhooksPage } from "./pages/webhooks.js";

/**
 * @typedef {object} Page
 * @property {string} title In lower case, it is the page's name in an address.
 * @property {Route[]} needs Any one of these is enough.
 * @property {PageView} view
 * @property {PageView} [detail] For an address that also has an id.
 * @property {boolean} forOperators
 */

/** @typedef {[title: string, needs: Route[], view: PageView, detail?: PageView]} Row */

/** @type {(...row: Row) => Page} */
const ofAccount = (...[title, needs, view, detail]) => ({
  title,
  needs,
  view,
  detail,
  forOperators: false,
});

/** @type {(...row: Row) => Page} */
const ofOperators = (...row) => ({ ...ofAccount(...row), forOperators: true });

export const PAGES = [
  ofOperators("Queue", ["GET /v1/admin/queue"], queuePage),
  ofOperators("Search", ["GET /v1/admin/messages"], searchPage),
  ofOperators("Accounts", ["GET /v1/admin/accounts"], accountsPage, accountPage),
  ofOperators("Destinations", ["GET /v1/admin/destinations"], destinationsPage),
  ofOperators("Sources", ["GET /v1/admin/sources"], sourcesPage),
  ofOperators("Nodes", ["GET /v1/admin/nodes"], nodesPage),
  ofOperators("Operators", ["GET /v1/admin/operators"], operatorsPage),
  ofOperators("Audit", ["GET /v1/admin/audit"], auditPage),
  ofAccount("Live", ["GET /v1/messages/tail"], livePage),
  ofAccount("Messages", ["GET /v1/messages"], messagesPage, messagePage),
  ofAccount("Overview", ["GET /v1/stats/messages", "GET /v1/analytics/delivery"], overviewPage),
  ofAccount("Domains", ["GET /v1/domains"], domainsPage, domainPage),
  ofAccount("Suppressions", ["GET /v1/suppressions"], suppressionsPage),
  ofAccount("Templates", ["GET /v1/templates"], templatesPage, templatePage),
  ofAccount("Streams", ["GET /v1/streams"], streamsPage),
  ofAccount("Webhooks", ["GET /v1/webhooks"], webhooksPage, outboxMessagePage),
  ofAccount("Keys", ["GET /v1/api-keys"], keysPage),
  ofAccount("Record", ["GET /v1/audit/export", "POST /v1/erasures"], recordPage),
  ofAccount("Send", ["POST /v1/emails"], sendPage),
  ofAccount("Start", ["POST /v1/domains"], startPage),
];

/** @param {Page} page */
export const nameOf = (page) => page.title.toLowerCase();

/** @param {string} name */
export const pageNamed = (name) => PAGES.find((page) => nameOf(page) === name);

/** @param {Page} page */
export const mayOpen = (page) => page.needs.some(may);

/** An account that has sent nothing begins with the steps to its first message. */
export async function homePage() {
  if (!visit.caller?.account) return "queue";
  if (may("POST /v1/domains") && may("GET /v1/messages")) {
    const { data } = await call("GET /v1/messages", { query: { limit: 1 } });
    if (!data.length) return "start";
  }
  const first = PAGES.find((page) => !page.forOperators && mayOpen(page));
  if (!first) throw new Error("This key's scopes open none of the console's pages.");
  return nameOf(first);
}
