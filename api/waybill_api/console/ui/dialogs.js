// Modal dialogs. They stand outside the page, so reading the page again never disturbs them.

import { h, rememberFocus } from "../lib/dom.js";
import { button, copyable, facts, paragraph, tools } from "./layout.js";

let lastId = 0;
/** One dialog may open the next. The last to close returns the focus to the page. */
let restoreFocus = () => {};

/**
 * @param {string} title
 * @param {(close: () => void) => Child} content
 * @param {Loose} [attributes]
 */
export function openDialog(title, content, attributes = {}) {
  const id = `dialog-${++lastId}`;
  if (!document.querySelector("dialog")) restoreFocus = rememberFocus();
  const close = () => {
    if (!dialog.isConnected) return;
    dialog.close();
    dialog.remove();
    if (!document.querySelector("dialog")) restoreFocus();
  };
  const dialog = h(
    "dialog",
    { "aria-labelledby": id, onclose: close, ...attributes },
    h("h2", { id }, title),
    content(close),
  );
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/** A secret outlasts its page, because it cannot be shown again. */
export function closeDialogs({ secrets = false } = {}) {
  for (const dialog of document.querySelectorAll(secrets ? "dialog" : "dialog:not(.secret)")) {
    dialog.remove();
  }
}

/**
 * Show secrets until the reader says that they are stored.
 * @param {string} title says whose they are
 * @param {Record<string, string | null>} secrets
 * @param {Child} [remarks]
 */
export function showSecrets(title, secrets, remarks) {
  const entries = Object.entries(secrets).map(([name, text]) => [
    name,
    text && copyable(text, name),
  ]);
  /** @param {Event} event */
  const oncancel = (event) => event.preventDefault();
  /** @param {() => void} close */
  const content = (close) => [
    paragraph("Store this now. It is not shown again."),
    facts(Object.fromEntries(entries)),
    remarks,
    tools(button("I have stored it", close, { class: "primary" })),
  ];
  openDialog(title, content, { class: "secret", closedby: "none", oncancel });
}
