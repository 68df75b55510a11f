// The form and the result. Text from a receipt is only ever set as text.

const field = (id) => document.getElementById(id);
// Control and direction characters could make one text look like another.
const visible = (text) => text.replace(/[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, "\ufffd");
const element = (tag, text, className = "") => Object.assign(document.createElement(tag), { textContent: visible(text), className });

function readKey(typed) {
  const text = typed.replace(/[\s:]/g, "");
  if (/^(0x)?[0-9a-f]{64}$/i.test(text)) return text.slice(-64).toLowerCase();
  if (/^[\w+/-]{43}=?$/.test(text)) return toHex(fromBase64(text.replaceAll("-", "+").replaceAll("_", "/")));
  return text ? undefined : null;
}

function resultFor(found, hasKey) {
  if (found.unsupported) return [element("h2", "This browser cannot verify it. Save this page, and open it in a newer one.")];
  if (found.problem) return [element("h2", "Broken", "broken"), element("p", `Do not rely on this file: ${found.problem}.`)];
  const list = element("ol", "");
  list.append(...found.story.map((line) => element("li", line)));
  return [
    hasKey ? element("h2", "Intact, and signed under the key that you gave", "intact") : element("h2", "Consistent, but its signer is unknown"),
    ...(hasKey ? [] : [element("p", "Anyone can sign a file with a key of their own. Enter the sender's key before you rely on what it says.")]),
    list,
    element("p", `Message ${found.message}. Signed with the key ${found.key}.`),
  ];
}

let latestRun = 0;

async function show() {
  const [run, key, [file], [root]] = [++latestRun, readKey(field("key").value), field("receipt").files, field("root").files];
  let shown = [];
  if (key === undefined) shown = [element("p", "A key is 64 hex digits, or 44 characters of base64.")];
  else if (file && !crypto.subtle) shown = resultFor({ unsupported: true });
  else if (file && file.size > 2 ** 26) shown = resultFor({ problem: "it is larger than any receipt" });
  else if (file) shown = resultFor(await verifyReceipt(await file.arrayBuffer(), key, await root?.text()), key);
  if (run === latestRun) field("result").replaceChildren(...shown);
}

document.addEventListener("input", show);
document.addEventListener("submit", (event) => event.preventDefault());
document.addEventListener("dragover", (event) => event.preventDefault());
document.addEventListener("drop", (event) => {
  if (event.target === field("root")) return;
  event.preventDefault();
  field("receipt").files = event.dataTransfer.files;
  show();
});
