// A domain's DNS records, each with what the last check found.

import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { quickAction } from "./actions.js";
import { chip, code, copyable, facts, notice, paragraph, quiet } from "./layout.js";

/** @type {Record<string, string>} */
export const RECORD_NAMES = {
  dkim: "DKIM",
  spf: "SPF",
  dmarc: "DMARC",
  return_path: "Return path",
};

/** @param {Api["DomainView"]} domain */
export const verifyAction = ({ id, name, status }) =>
  quickAction({
    route: "POST /v1/domains/{domain}/verify",
    label: "Check the records",
    primary: status === "pending" || status === "failed",
    async run() {
      const result = await call("POST /v1/domains/{domain}/verify", { path: { domain: id } });
      if (result.verified) return `${name} is verified.`;
      const dkim = result.checks.find((check) => check.required);
      throw new Error(`${name} is not verified. ${dkim?.detail ?? ""}`);
    },
  });

/**
 * @param {Api["DomainView"]} domain
 * @param {Api["DnsRecord"][]} [records]
 */
export const dnsRecords = (domain, records = domain.records) =>
  records.map((record) => {
    const check = domain.checks.find(
      (each) => each.record === record.purpose && each.name === record.name,
    );
    const title = RECORD_NAMES[record.purpose];
    const isWrong = check && check.status !== "pass";
    return h(
      "div",
      { class: "record" },
      paragraph(
        h("strong", {}, title),
        " ",
        chip(record.importance),
        " ",
        check && chip(check.status),
      ),
      paragraph(record.description, " ", quiet(record.warning)),
      facts({
        Type: record.type,
        Name: copyable(record.name, `the name for ${title}`),
        Value: copyable(record.value, `the value for ${title}`),
        Found: isWrong && check.found.length > 0 && code(check.found.join("\n")),
      }),
      isWrong && notice(check.status === "fail" ? "bad" : "warn", check.detail),
    );
  });
