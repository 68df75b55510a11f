// The nodes, and the destinations that they serve.

import { call } from "../lib/api.js";
import { count } from "../lib/format.js";
import { href } from "../lib/visit.js";
import { watch } from "../lib/watch.js";
import { checkbox, field } from "../ui/fields.js";
import { filters } from "../ui/forms.js";
import { card, chip, heading, link, quiet, time } from "../ui/layout.js";
import { PAGE_ROWS, pagedTable, table } from "../ui/tables.js";
import { STATE_COLUMNS } from "./queue.js";

/** @type {Columns<Api["NodeView"]>} */
const NODES = {
  Node: ({ name }) => name,
  State: ({ alive }) => chip(alive ? "alive" : "dead"),
  "Lease ends": ({ leaseExpiresAt }) => time(leaseExpiresAt),
  "Messages claimed": ({ claims }) => count(claims),
  Destinations: ({ destinations }) => count(destinations),
};

/** @type {Columns<Api["DestinationView"]>} */
const DESTINATIONS = {
  Destination: ({ destination }) => link(href("queue", { destination }), destination),
  Source: ({ source }) => source,
  ...STATE_COLUMNS,
  Changed: ({ updatedAt }) => time(updatedAt),
};

export function nodesPage() {
  const nodes = watch(() => call("GET /v1/admin/nodes"), { every: 5000 });
  return [
    heading("Nodes", quiet("Each worker is a node. The others take over a dead one's mail.")),
    card(
      null,
      nodes.view(({ data }) => table("Nodes", NODES, data)),
    ),
  ];
}

/** @param {PageAddress} address */
export function destinationsPage({ query }) {
  const wanted = { search: query.get("search"), troubled: query.get("troubled"), limit: PAGE_ROWS };
  const list = pagedTable({
    label: "Destinations",
    columns: DESTINATIONS,
    load: (after) => call("GET /v1/admin/destinations", { query: { ...wanted, after } }),
    ifEmpty: "No destination of the last week matches.",
  });
  return [
    heading("Destinations"),
    filters([
      field("Name or domain", "search", { type: "search", value: wanted.search }),
      checkbox("Only narrowed or suspended", "troubled", { checked: wanted.troubled === "true" }),
    ]),
    card(null, list),
  ];
}
