// A message's content: HTML, text, source and attachments.

import { download } from "../lib/api.js";
import { h, put } from "../lib/dom.js";
import { bytes } from "../lib/format.js";
import { action } from "./forms.js";
import { card, empty, notice, quiet } from "./layout.js";

const MAX_SHOWN_CHARACTERS = 200_000;

/**
 * The inner frame has no origin and no scripts. It inherits the outer frame's policy, which
 * allows inline styles (the console's own policy does not) and loads nothing from the network.
 */
function preview(html) {
  const onload = ({ currentTarget: { contentDocument: outer } }) => {
    const inner = outer.createElement("iframe");
    inner.setAttribute("sandbox", "");
    inner.title = "The message's HTML";
    // A browser connects in advance for links and frames, and no policy stops that. Disable those tags.
    inner.srcdoc = `<base target="_blank">${html.replace(/<(?=link|i?frame|object|embed)/gi, "<x-")}`;
    outer.body.replaceChildren(inner);
  };
  return [
    h("iframe", { class: "preview", title: "Preview", sandbox: "allow-same-origin", src: "console/frame.html", onload }),
    h("p", {}, quiet("Scripts and remote images are off.")),
  ];
}

const plain = (text) =>
  h("pre", { tabindex: 0 }, text.slice(0, MAX_SHOWN_CHARACTERS), text.length > MAX_SHOWN_CHARACTERS && "\n… (cut here; the API has all of it)");

export function contentCard({ id, content }) {
  if (!content) return card("Content", empty("The content has aged out or was erased. The record remains."));
  const views = Object.entries({
    HTML: content.html && (() => preview(content.html)),
    Text: content.text && (() => plain(content.text)),
    Source: () => plain(content.raw ?? atob(content.rawBase64)),
  }).filter(([, view]) => view);
  const [panel, outcome] = [h("div"), h("div")];
  const tabs = views.map(([name, view]) => h("button", {
    onclick: ({ currentTarget }) => {
      for (const tab of tabs) tab.ariaPressed = String(tab === currentTarget);
      put(panel, view());
    },
  }, name));
  tabs[0].click();
  const files = content.attachments.map((file) =>
    action(`${file.filename} (${bytes(file.sizeBytes)})`, outcome, () =>
      download(`messages/${id}/attachments/${file.id}`, file.filename)));
  const gaps = content.notShown?.length > 0 && notice("warn", `${content.notShown.join(" ")} The source has everything.`);
  return card("Content", gaps, h("div", { class: "tools" }, tabs), panel, h("div", { class: "tools" }, files), outcome);
}
