import assert from "node:assert/strict";
import { test } from "node:test";

import { cidKey, framedHtml } from "../../api/waybill_api/console/lib/mail_html.js";

const BASE = '<base target="_blank">';

test("a cid is found in attributes and styles, however it is spelled", () => {
  const images = new Map([[cidKey("<Logo@shop>"), "data:$&"]]);
  assert.equal(
    framedHtml(`<img src='CID:logo%40Shop'><p style="background: url(cid:logo@shop)">`, images),
    `${BASE}<img src='data:$&'><p style="background: url(data:$&)">`,
  );
});

test("an unknown or malformed cid stays as it is", () => {
  assert.equal(framedHtml("cid:100% cid:other", new Map()), `${BASE}cid:100% cid:other`);
});

test("one image that is named very often cannot fill the memory", () => {
  const images = new Map([["a", "x".repeat(5_000_000)]]);
  assert.ok(framedHtml("cid:a ".repeat(10_000), images).length < 41_000_000);
});

test("tags that make a browser connect are disabled", () => {
  assert.equal(framedHtml("<LINK><iframe><p>", new Map()), `${BASE}<x-LINK><x-iframe><p>`);
});
