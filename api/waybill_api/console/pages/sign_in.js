// Signing in.

import { h } from "../lib/dom.js";
import { fieldError } from "../lib/errors.js";
import { signIn } from "../lib/session.js";
import { checkbox, field } from "../ui/fields.js";
import { form, showAtField } from "../ui/forms.js";
import { card, code, paragraph } from "../ui/layout.js";

/** @param {string} [refusal] */
export function signInPage(refusal) {
  const element = form({
    label: "Sign in",
    fields: [
      field("API key", "key", { type: "password", required: true, autofocus: true }),
      checkbox("Remember on this device", "remember"),
    ],
    submit({ key, remember }) {
      const [found] = key.match(/\bwb_\w+/) ?? []; // it may be pasted with quotes or "Bearer"
      if (!found) throw fieldError("key", "A key starts with wb_live_, wb_test_ or wb_op_.");
      signIn(found, remember);
    },
  });
  if (refusal) showAtField(element, fieldError("key", refusal));
  const help = [
    paragraph("An account's key shows that account. The server's first start printed two."),
    paragraph(
      "An operator's key shows the queue and every account. To make one, run ",
      code("waybill operators create NAME --role admin"),
      ".",
    ),
  ];
  return h("div", { class: "narrow" }, card(null, h("h1", {}, "Sign in"), help, element));
}
