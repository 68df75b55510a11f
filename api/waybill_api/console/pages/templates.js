// The account's templates.

import { call, everyRow } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { href, may } from "../lib/visit.js";
import { watch } from "../lib/watch.js";
import { card, code, empty, heading, link, time } from "../ui/layout.js";
import { longTable } from "../ui/tables.js";

/** @type {Columns<Api["TemplateView"]>} */
const COLUMNS = {
  Name: ({ id, name }) => link(href(`templates/${id}`), name),
  Slug: ({ slug }) => code(slug),
  Subject: ({ latestVersion }) => latestVersion?.subject,
  Version: ({ latestVersion }) => latestVersion?.version,
  Changed: ({ updatedAt }) => time(updatedAt),
};

export function templatesPage() {
  const read = () => everyRow((before) => call("GET /v1/templates", { query: { before } }));
  const templates = watch(read, { every: 60_000 });
  const add = h("a", { class: "button primary", href: href("templates/new") }, "Add a template");
  /** @param {Api["TemplateView"][]} rows */
  const draw = (rows) =>
    rows.length
      ? longTable("Templates", COLUMNS, rows, { redraw: () => templates.redraw() })
      : empty("There are no templates. With one, a send gives only its variables.");
  return [heading("Templates", may("POST /v1/templates") && add), card(null, templates.view(draw))];
}
