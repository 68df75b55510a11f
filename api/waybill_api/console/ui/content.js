// A message's content: HTML, text, source and attachments.

import { call, download, request } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { messageOf } from "../lib/errors.js";
import { bytes } from "../lib/format.js";
import { cidKey, framedHtml } from "../lib/mail_html.js";
import { place } from "../lib/place.js";
import { may, randomId, visit } from "../lib/visit.js";
import { awaitFirst } from "../lib/watch.js";
import { quickAction } from "./actions.js";
import { button, empty, loading, notice, paragraph, preformatted, quiet, tools } from "./layout.js";

const ATTACHMENT = "GET /v1/messages/{message}/attachments/{attachment}";
const MAX_SHOWN_CHARACTERS = 200_000;
const MAX_IMAGES = 50;

/**
 * The inner frame has no origin and no scripts. It inherits the outer frame's policy, which
 * allows inline styles (the console's own policy does not) and loads nothing from the network.
 * @param {string} html from `framedHtml`
 * @param {string} key changes when `html` does
 */
export function htmlPreview(html, key) {
  /** @param {{currentTarget: HTMLIFrameElement}} event */
  function onload({ currentTarget: { contentDocument: outer } }) {
    if (!outer) return;
    const inner = outer.createElement("iframe");
    inner.setAttribute("sandbox", "");
    inner.title = "The message's HTML";
    inner.srcdoc = html;
    outer.body.replaceChildren(inner);
  }
  const frame = {
    title: "Preview",
    sandbox: "allow-same-origin",
    src: "console/frame.html",
    onload,
  };
  return [
    h("iframe", { class: "preview", "data-key": key, ...frame }),
    paragraph(quiet("Scripts and remote images are off.")),
  ];
}

/** @param {string} text */
function plainText(text) {
  const rest = text.length > MAX_SHOWN_CHARACTERS ? "\n… (cut here; the API has all of it)" : "";
  return preformatted(text.slice(0, MAX_SHOWN_CHARACTERS) + rest);
}

/**
 * @param {string} message
 * @param {Api["ContentView"]} content
 */
async function readImages(message, { html, attachments }) {
  const images = new Map();
  const pictures = attachments.filter((file) => /^image\/[\w.+-]+$/.test(file.contentType));
  for (const file of pictures.filter(({ cid }) => html && cid).slice(0, MAX_IMAGES)) {
    const path = { message, attachment: file.id };
    const picture = await (await request(ATTACHMENT, { path, signal: visit.signal })).blob();
    const reader = new FileReader();
    reader.readAsDataURL(new Blob([picture], { type: file.contentType }));
    await new Promise((resolve) => reader.addEventListener("loadend", resolve));
    images.set(cidKey(file.cid ?? ""), reader.result);
  }
  return images;
}

/**
 * Content never changes, so it is read once. An operator has to ask, because each look is recorded.
 * Return a function that draws it, or says why it is not there.
 * @param {string} id
 * @param {() => void} redraw
 */
export function contentOf(id, redraw) {
  /** @type {(() => Child) | null} */
  let shown = null;

  async function read() {
    shown = loading;
    redraw();
    try {
      const { content } = await call("GET /v1/messages/{message}", { path: { message: id } });
      const html = content?.html && framedHtml(content.html, await readImages(id, content));
      const key = randomId();
      shown = () => content && parts(id, content, html && htmlPreview(html, key), redraw);
    } catch (error) {
      shown = () => notice("bad", messageOf(error), " ", button("Try again", read));
    }
    redraw();
  }

  /** @param {Api["MessageView"]} message */
  function draw(message) {
    if (!message.contentWithheld) {
      return empty("The content has aged out or was erased. The record remains.");
    }
    if (!may(ATTACHMENT)) return empty("This key may not read content.");
    if (shown) return shown();
    return [
      paragraph("Reading it adds an event to the account's record, which the tenant can see."),
      button("Show the content", read),
    ];
  }

  if (may(ATTACHMENT) && !visit.caller?.operator) awaitFirst(read());
  return draw;
}

/**
 * @param {string} message
 * @param {Api["ContentView"]} content
 * @param {Child} preview
 * @param {() => void} redraw
 */
function parts(message, content, preview, redraw) {
  /** @type {Record<string, () => Child>} */
  const views = {
    ...(preview && { HTML: () => preview }),
    ...(content.text && { Text: () => plainText(content.text ?? "") }),
    Source: () => plainText(content.raw ?? atob(content.rawBase64 ?? "")),
  };
  const chosen = place.part in views ? place.part : Object.keys(views)[0];
  const tabs = Object.keys(views).map((name) => {
    const choose = () => {
      place.part = name;
      redraw();
    };
    return button(name, choose, { "aria-pressed": String(name === chosen) });
  });
  const files = content.attachments.map(({ id, filename, sizeBytes }) =>
    quickAction({
      route: ATTACHMENT,
      label: `${filename} (${bytes(sizeBytes)})`,
      run: () => download(ATTACHMENT, { path: { message, attachment: id } }, filename),
    }),
  );
  const gaps = content.notShown.join(" ");
  return [
    gaps && notice("warn", `${gaps} The source has everything.`),
    tools(tabs),
    h("div", {}, views[chosen]()),
    tools(files),
  ];
}
