// Writing a template, beside a preview that the server renders as a send would.

import { call } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { ApiError, messageOf } from "../lib/errors.js";
import { framedHtml } from "../lib/mail_html.js";
import { place } from "../lib/place.js";
import { parseValues, parseVariables, showVariables } from "../lib/template_text.js";
import { go, href, may, randomId, visit } from "../lib/visit.js";
import { awaitFirst, refreshAll, watch } from "../lib/watch.js";
import { action, ask } from "../ui/actions.js";
import { htmlPreview } from "../ui/content.js";
import { field, textArea } from "../ui/fields.js";
import { clearError, form, showAtField, valuesOf } from "../ui/forms.js";
import {
  button,
  card,
  facts,
  heading,
  link,
  notice,
  paragraph,
  preformatted,
  time,
} from "../ui/layout.js";
import { announce } from "../ui/notices.js";
import { table } from "../ui/tables.js";

const TYPING_PAUSE_MS = 400;

/** @typedef {Pick<Api["VersionView"], "subject" | "html" | "text" | "variables">} Content */

/** @type {Content} */
const EXAMPLE = {
  subject: "Hello, {{ name }}",
  html: "<p>Hello, {{ name }}.</p>",
  text: null,
  variables: [{ name: "name" }],
};

/** @param {Content} content */
const typedForm = ({ subject, html, text, variables }) => ({
  subject: subject ?? "",
  html: html ?? "",
  text: text ?? "",
  variables: showVariables(variables),
});

/**
 * @param {Loose} values
 * @returns {Content}
 */
const contentOf = ({ subject, html, text, variables }) => ({
  subject: subject || null,
  html: html || null,
  text: text || null,
  variables: parseVariables(variables),
});

/** @param {PageAddress} address */
export async function templatePage({ id }) {
  if (id === "new") return [heading("A new template"), editor(null).element];
  const path = { template: id };
  const read = () =>
    Promise.all([
      call("GET /v1/templates/{template}", { path }),
      call("GET /v1/templates/{template}/versions", { path }),
    ]);
  const known = await read();
  const watched = watch(read, { known, every: 30_000 });
  const { element, load } = editor(known[0]);
  /** @type {Columns<Api["VersionView"]>} */
  const columns = {
    Version: ({ version }) => version,
    Published: ({ publishedAt }) => time(publishedAt),
    Subject: ({ subject }) => subject,
    Action: (row) =>
      button("Load", () => load(row), { "aria-label": `Load: version ${row.version}` }),
  };
  return [
    watched.view(([template]) => {
      const latest = template.latestVersion?.version ?? 0;
      return [
        heading(template.name, actions(template)),
        latest > place.basis &&
          notice("warn", `Version ${latest} was published meanwhile. The editor does not have it.`),
      ];
    }),
    element,
    card(
      "Latest versions",
      watched.view(([, versions]) => table("Versions", columns, versions.data)),
    ),
  ];
}

/** @param {Api["TemplateView"] | null} template */
function editor(template) {
  const kept = place;
  if (!kept.draft) kept.basis = template?.latestVersion?.version;
  // A name that the writer has not changed follows the server's.
  if (template && kept.draft && kept.draft.name === kept.name) kept.draft.name = template.name;
  kept.name = template?.name;
  // A newer version that the writer was warned of. A reload forgets it, along with the warning.
  let toReplace = 0;
  const typed = typedForm(template?.latestVersion ?? EXAMPLE);
  const mayWrite = may("POST /v1/templates");
  const source = { spellcheck: "false", class: "source" };
  const fields = [
    field("Name", "name", { required: true, value: template?.name, readonly: !mayWrite }),
    !template && field("Slug", "slug", { required: true, hint: "What a send names." }),
    field("Subject", "subject", { value: typed.subject }),
    textArea("HTML", "html", { value: typed.html, rows: 12, ...source }),
    textArea("Text", "text", { value: typed.text, rows: 5, ...source }),
    field("Variables", "variables", {
      value: typed.variables,
      hint: "With commas. A ? marks an optional one: name, plan?",
    }),
    textArea("Values for the preview", "values", {
      rows: 3,
      hint: "As JSON. They are not saved.",
      ...source,
    }),
  ];

  /** @type {import("../ui/forms.js").Submit} */
  async function submit({ name, slug, ...values }, ifStillHere) {
    const content = contentOf(values);
    if (!template) {
      const made = await call("POST /v1/templates", { body: { name, slug, ...content } });
      announce("good", `Published ${made.slug}.`);
      return ifStillHere(() => go(href(`templates/${made.id}`)));
    }
    const path = { template: template.id };
    const renamed = name === kept.name ? {} : { name };
    const body = { ...renamed, ...content, basedOn: Math.max(kept.basis, toReplace) };
    const published = kept.draft;
    try {
      const saved = await call("PATCH /v1/templates/{template}", { path, body });
      Object.assign(kept, { basis: saved.latestVersion?.version, name });
    } catch (error) {
      if (!(error instanceof ApiError && error.fields[0]?.path === "basedOn")) throw error;
      const { latestVersion } = await call("GET /v1/templates/{template}", { path });
      toReplace = latestVersion?.version ?? 0;
      throw new Error(`${error.fields[0].message} Load it, or publish again to replace it.`);
    } finally {
      refreshAll();
    }
    if (kept.draft === published) kept.isEdited = false;
    return notice("good", `Published as version ${kept.basis}.`);
  }

  const label = mayWrite ? "Publish" : "";
  const writing = form({ label, fields, submit, repeatable: true, keepsDraft: true });
  writing.addEventListener("input", () => {
    kept.isEdited = true;
  });

  /** @param {Api["VersionView"]} version */
  function replaceWith(version) {
    for (const [name, value] of Object.entries(typedForm(version))) {
      /** @type {HTMLInputElement} */ (writing.elements.namedItem(name)).value = value;
    }
    writing.dispatchEvent(new Event("input"));
    Object.assign(kept, { isEdited: false, basis: Math.max(kept.basis, version.version) });
    writing.scrollIntoView();
    announce("good", `The editor has version ${version.version}.`);
    refreshAll();
  }

  /** @param {Api["VersionView"]} version */
  function load(version) {
    if (!kept.isEdited) return replaceWith(version);
    ask({
      title: `Load version ${version.version}?`,
      confirm: "Load",
      danger: true,
      ask: () => paragraph("What you have typed and not published is lost."),
      run: () => replaceWith(version),
    });
  }

  const halves = [card("Source", writing), card("Preview", livePreview(writing))];
  return { element: h("div", { class: "halves" }, halves), load };
}

/** @param {HTMLFormElement} writing */
function livePreview(writing) {
  const [problem, preview] = [h("div", { role: "status" }), h("div")];
  let [timer, turn] = [0, 0];

  async function render() {
    const own = ++turn;
    try {
      const typed = valuesOf(writing);
      const content = contentOf(typed);
      const standIns = content.variables.map(({ name }) => [name, `[${name}]`]);
      const values = { ...Object.fromEntries(standIns), ...parseValues("values", typed.values) };
      const shown = await call("POST /v1/template-previews", { body: { ...content, values } });
      if (own !== turn) return;
      clearError(writing);
      patch(
        problem,
        shown.lint.findings.map(({ message }) => notice("warn", message)),
      );
      patch(
        preview,
        facts({ Subject: shown.subject }),
        shown.html && htmlPreview(framedHtml(shown.html, new Map()), randomId()),
        shown.text && preformatted(shown.text),
      );
    } catch (error) {
      if (own !== turn) return;
      clearError(writing);
      showAtField(writing, error);
      patch(problem, notice("bad", `The preview is out of date. ${messageOf(error)}`));
    }
  }

  writing.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(render, TYPING_PAUSE_MS);
  });
  visit.signal.addEventListener("abort", () => clearTimeout(timer));
  awaitFirst(render());
  return [problem, preview];
}

/** @param {Api["TemplateView"]} template */
function actions({ id, slug, latestVersion }) {
  const blanks = Object.fromEntries((latestVersion?.variables ?? []).map(({ name }) => [name, ""]));
  const trial = href("send", { template: slug, variables: JSON.stringify(blanks) });
  const remove = action({
    route: "DELETE /v1/templates/{template}",
    label: "Delete",
    title: `Delete the template ${slug}?`,
    danger: true,
    ask: () => paragraph("All its versions go. A template from which mail was sent has to stay."),
    leadsTo: href("templates"),
    async run() {
      await call("DELETE /v1/templates/{template}", { path: { template: id } });
      return `Deleted ${slug}.`;
    },
  });
  return [may("POST /v1/emails") && link(trial, "Send with it"), remove];
}
