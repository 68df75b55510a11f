// A form that sends one message.

import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { ApiError } from "../lib/errors.js";
import { spoken } from "../lib/format.js";
import { parseValues } from "../lib/template_text.js";
import { go, href, may, visit } from "../lib/visit.js";
import { readDomains, requiredStream, streamChoice } from "../ui/choices.js";
import { field, listField, textArea } from "../ui/fields.js";
import { form } from "../ui/forms.js";
import {
  card,
  chip,
  disclosure,
  heading,
  link,
  messageLink,
  notice,
  paragraph,
} from "../ui/layout.js";

const SIMULATED = "bounce@, defer@, blocked@, late-bounce@ or complaint@";

/** @param {PageAddress} address */
export async function sendPage({ query }) {
  const stream = requiredStream(query);
  const blank = visit.caller?.streams ? null : "The default";
  const [domains, streams] = await Promise.all([readDomains(), streamChoice(stream, blank)]);
  const verified = domains.find(({ status }) => status === "verified")?.name;
  const isTest = visit.caller?.account?.environment === "test";
  const domain = verified ?? visit.caller?.domains?.[0] ?? (isTest && "example.com");
  const template = query.get("template");
  const fields = [
    field("From", "from", { required: true, value: domain && `hello@${domain}` }),
    field("To", "to", {
      required: true,
      value: isTest && "reader@example.org",
      hint: "Put commas between addresses.",
    }),
    field("Subject", "subject", { value: !template && "Hello from Waybill" }),
    textArea("Text", "text", { value: !template && "It works." }),
    disclosure(
      { key: "more", summary: "HTML, template, stream and tags", open: Boolean(template) },
      h(
        "div",
        { class: "stacked" },
        textArea("HTML", "html"),
        field("Template", "template", { value: template, hint: "Its slug. Leave the text blank." }),
        textArea("Variables", "variables", { value: query.get("variables"), hint: "As JSON." }),
        streams,
        listField("Tags", "tags"),
      ),
    ),
  ];
  const warning = isTest
    ? notice("plain", `This goes to the simulator. Send to ${SIMULATED} to get that outcome.`)
    : notice("warn", "This sends real mail.");
  const lacksDomain = !isTest && !verified && may("GET /v1/domains");
  return h(
    "div",
    { class: "narrow" },
    heading("Send a message"),
    card(
      null,
      lacksDomain
        ? notice("warn", "First add and verify ", link(href("domains"), "a domain"), ".")
        : warning,
      form({ label: "Send", fields, submit, repeatable: true, keepsDraft: true }),
    ),
  );
}

/** @type {import("../ui/forms.js").Submit} */
async function submit({ from, to, variables, ...optional }, ifStillHere) {
  const given = Object.entries(optional).filter(([, value]) => value.length);
  const values = variables.trim() && { variables: parseValues("variables", variables) };
  const body = { from, to, ...Object.fromEntries(given), ...values };
  const sent = await call("POST /v1/emails", { body }).catch(explainConflict);
  if (!sent.emails && may("GET /v1/messages/{message}")) {
    ifStillHere(() => go(href(`messages/${sent.id}`)));
  }
  const copies = sent.emails ?? [{ to, id: sent.id, reason: null }];
  const lines = copies.map(({ to, id, reason }) =>
    id
      ? paragraph(chip("accepted", "good"), ` ${to}, as `, messageLink(id))
      : paragraph(chip("not sent", "bad"), ` ${to} is suppressed: ${spoken(reason ?? "")}.`),
  );
  return notice(copies.every(({ id }) => id) ? "good" : "warn", lines);
}

/**
 * The form was changed after a try that got no answer, and that try had been accepted.
 * @param {unknown} error
 * @returns {never}
 */
function explainConflict(error) {
  if (!(error instanceof ApiError && error.isReusedKey)) throw error;
  throw new Error("Your last try was sent after all. Press Send again to send this one too.");
}
