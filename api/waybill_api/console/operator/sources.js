// The addresses that mail leaves from, and their warm-up.

import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { watch } from "../lib/watch.js";
import { action } from "../ui/actions.js";
import {
  card,
  chip,
  empty,
  facts,
  heading,
  notice,
  paragraph,
  quiet,
  tools,
} from "../ui/layout.js";
import { table } from "../ui/tables.js";

/** @type {Columns<Api["WarmUpView"]>} */
const WARM_UP = {
  Provider: ({ provider }) => provider,
  State: ({ state }) => chip(state),
  Step: ({ step, steps }) => `${step} of ${steps}`,
  "Today's cap": ({ cap }) => count(cap),
  "Sent today": ({ sentToday }) => count(sentToday),
  "Deferred today": ({ deferredToday }) => count(deferredToday),
};

export const sourcesPage = () => [
  heading("Sources", quiet("They are defined in the settings.")),
  watch(() => call("GET /v1/admin/sources")).view(({ data }) => data.map(sourceCard)),
];

/** @param {Api["SourceView"]} source */
function sourceCard(source) {
  const { name, warmUp, dailyCap } = source;
  const steps = warmUp?.length
    ? table(`Warm-up of ${name}`, WARM_UP, warmUp)
    : empty("It has sent nothing yet.");
  return card(
    [name, " ", chip(source.state)],
    source.listings.map(({ address, blocklist, reason }) =>
      notice("bad", `${address} is listed by ${blocklist}. ${reason}`),
    ),
    facts({
      Addresses: source.addresses.join(", ") || "Chosen by the operating system",
      "Host name": source.hostname,
      Pools: source.pools.join(", "),
      Today: dailyCap !== null && `${count(source.sentToday)} of ${count(dailyCap)}`,
    }),
    warmUp && [h("h3", {}, "Warm-up"), steps],
    tools(switchAction(source)),
  );
}

/** @param {Api["SourceView"]} source */
function switchAction({ name, state }) {
  const isOn = state !== "disabled";
  const label = isOn ? "Disable" : "Enable";
  const route = isOn
    ? "POST /v1/admin/sources/{source}/disable"
    : "POST /v1/admin/sources/{source}/enable";
  return action({
    route,
    label,
    of: name,
    title: `${label} the source ${name}?`,
    danger: isOn,
    repeatable: true,
    ask: () =>
      paragraph(
        isOn
          ? "Its mail moves to the rest of its pool, or waits if there is none."
          : "Mail leaves from it again.",
      ),
    async run() {
      const done = await call(route, { path: { source: name } });
      const stopped = done.stoppedPools.join(", ");
      return `${name} is ${done.state}.${stopped && ` These pools now send nothing: ${stopped}.`}`;
    },
  });
}
