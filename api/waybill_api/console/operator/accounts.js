// Every account, with its volume, rates and holds.

import { addressOf } from "../lib/address.js";
import { call, everyRow } from "../lib/api.js";
import { count, percent, ZONE } from "../lib/format.js";
import { go, href } from "../lib/visit.js";
import { watch } from "../lib/watch.js";
import { periodChoice } from "../pages/overview.js";
import { action } from "../ui/actions.js";
import { showSecrets } from "../ui/dialogs.js";
import { choice, field } from "../ui/fields.js";
import { filters } from "../ui/forms.js";
import { card, chip, empty, heading, link, paragraph, quiet } from "../ui/layout.js";
import { longTable } from "../ui/tables.js";

/** @typedef {Api["ListedTenant"]} Account */

/** @type {Record<string, (one: Account, other: Account) => number>} */
const ORDERS = {
  messages: largestFirst("total"),
  waiting: largestFirst("pending"),
  bounce_rate: largestFirst("bounceRate"),
  complaint_rate: largestFirst("complaintRate"),
  name: (one, other) => one.name.localeCompare(other.name, undefined, { numeric: true }),
  newest: () => 0, // as the API gives them
};

/** @param {keyof Api["Totals"]} name */
function largestFirst(name) {
  /** @type {(one: Account, other: Account) => number} */
  return (one, other) => (other.totals?.[name] ?? 0) - (one.totals?.[name] ?? 0);
}

/** @param {Api["LimitsView"]} limits */
export const limitsText = ({ rate, daily }) =>
  [rate, daily !== null && `${count(daily)} a day`].filter(Boolean).join(", ");

/** @type {Columns<Account>} */
const COLUMNS = {
  Account: ({ id, name, environment }) => [
    link(href(`accounts/${id}`), name),
    environment === "test" && [" ", chip("test")],
  ],
  Status: ({ status, heldStreams }) => [chip(status), " ", quiet(heldStreams.join(", "))],
  Messages: ({ totals }) => count(totals?.total),
  Waiting: ({ totals }) => count(totals?.pending),
  Bounced: ({ totals }) => percent(totals?.bounceRate),
  Complaints: ({ totals }) => percent(totals?.complaintRate),
  Limits: ({ limits }) => quiet(limitsText(limits)),
  Pages: ({ id }) => link(addressOf(id, ""), "Open"),
};

/** @param {PageAddress} address */
export function accountsPage({ query }) {
  const wanted = {
    search: query.get("search"),
    status: query.get("status"),
    days: query.get("days") ?? "7",
    tz: ZONE,
    limit: 1000,
  };
  const order = Object.keys(ORDERS).find((name) => name === query.get("order")) ?? "messages";
  const accounts = watch(
    () => everyRow((before) => call("GET /v1/admin/accounts", { query: { ...wanted, before } })),
    { every: 30_000 },
  );
  /** @param {Account[]} rows */
  const draw = (rows) =>
    rows.length
      ? longTable("Accounts", COLUMNS, rows.toSorted(ORDERS[order]), {
          redraw: () => accounts.redraw(),
        })
      : empty("No account matches.");
  return [
    heading("Accounts", createAction()),
    filters([
      field("Name", "search", { type: "search", value: wanted.search }),
      choice("Status", "status", wanted.status, [["", "Any"], "active", "held", "suspended"]),
      periodChoice(wanted.days),
      choice("Order by", "order", order, Object.keys(ORDERS)),
    ]),
    card(null, accounts.view(draw)),
  ];
}

const createAction = () =>
  action({
    route: "POST /v1/admin/accounts",
    label: "Create an account",
    title: "Create an account",
    confirm: "Create",
    primary: true,
    ask: () => [
      field("Name", "name", { required: true }),
      choice("Its mail goes to", "environment", "live", [
        ["live", "Real recipients"],
        ["test", "The simulator"],
      ]),
    ],
    async run({ name, environment }, ifStillHere) {
      const made = await call("POST /v1/admin/accounts", { body: { name, environment } });
      ifStillHere(() => go(href(`accounts/${made.id}`)));
      showSecrets(
        `The first key of ${made.name}`,
        { Key: made.key },
        paragraph("It has every scope."),
      );
    },
  });
