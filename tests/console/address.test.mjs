import assert from "node:assert/strict";
import { test } from "node:test";

import { addressOf, parseAddress, queryOf } from "../../api/waybill_api/console/lib/address.js";
import { chance } from "./chance.mjs";

test("an address names the account, the page and the id", () => {
  const { query, ...parts } = parseAddress("#/as/acc_a-B/Messages/msg_c_D/?tag=a&tag=b?");
  assert.deepEqual(parts, { accountId: "acc_a-B", page: "messages", id: "msg_c_D" });
  assert.deepEqual(query.getAll("tag"), ["a", "b?"]);
});

test("an empty address is the home page", () => {
  for (const hash of ["", "#", "#/", "#/as"]) {
    assert.deepEqual([parseAddress(hash).page, parseAddress(hash).accountId], ["", null]);
  }
});

test("blank values are left out, but zero and false are not", () => {
  assert.equal(queryOf({ a: " ", b: null, c: [], d: 0, e: false }), "?d=0&e=false");
  assert.equal(queryOf({ a: undefined }), "");
  assert.equal(parseAddress("#/messages?search=+&to=%20").query.size, 0);
});

test("any filter comes back from its address", () => {
  const { text } = chance(1);
  for (let round = 0; round < 500; round++) {
    const tag = [text([..."a /?#&=%+é📬"], 8), text([..."b,;"], 3)];
    const { page, query } = parseAddress(addressOf("acc_1", "messages", { tag }));
    assert.equal(page, "messages");
    assert.deepEqual(query.getAll("tag"), tag.map((each) => each.trim()).filter(Boolean));
  }
});
