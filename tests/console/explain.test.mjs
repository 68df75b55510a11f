import assert from "node:assert/strict";
import { test } from "node:test";

import { gist, verdict } from "../../api/waybill_api/console/lib/explain.js";

const event = (type, detail = {}) => ({ type, detail });

const explain = (status, waybill, suppressed = false) =>
  verdict({ status, waybill, suppressed }).filter(Boolean).join(" ");

test("the gist is the reply, or else the error, the reason or the host", () => {
  assert.equal(gist({ code: 550, response: "No such user", error: "x" }), "550 No such user");
  assert.equal(gist({ error: "timed out", reason: "x" }), "timed out");
  assert.equal(gist({ reason: "hard_bounce", host: "x" }), "hard bounce");
  assert.equal(gist({ host: "mx.example.org" }), "mx.example.org");
  assert.equal(gist({}), "");
});

test("an event without a detail was erased", () => {
  assert.equal(gist(null), "Erased");
  assert.match(explain("delivered", [event("delivered", null)]), /^The recipient's server accepted it/);
});

test("a delivery names the host, even if an earlier deferral is recorded late", () => {
  const waybill = [event("delivered", { host: "mx.example.org" }), event("deferred", { host: "other", late: true })];
  assert.match(explain("delivered", waybill), /^mx\.example\.org accepted it/);
});

test("a late outcome counts if it set the status", () => {
  const waybill = [event("deferred", { host: "other" }), event("delivered", { host: "mx.example.org", late: true })];
  assert.match(explain("delivered", waybill), /^mx\.example\.org accepted it/);
});

test("a bounce gives its cause, advice, and whether the address is suppressed", () => {
  const waybill = [event("bounced", { category: "mailbox_unknown" })];
  assert.match(explain("bounced", waybill, true), /refused it.*no such mailbox.*spelling.*now suppressed/);
  assert.match(explain("bounced", waybill), /not suppressed/);
});

test("a bounce that came by mail says that the message was accepted first", () => {
  assert.match(explain("bounced", [event("delivered"), event("bounced", { report: true })]), /accepted at first/);
});

test("a complaint is permanent", () => {
  assert.match(explain("complained", [event("complained")]), /spam.*permanently/);
});

test("a failure with no known category shows its error", () => {
  assert.match(explain("failed", [event("failed", { category: "new", error: "Oops." })]), /gave up.*Oops.*replay/);
});

test("a rejection says who or what stopped the message", () => {
  assert.match(explain("rejected", [event("schedule_canceled")]), /schedule was cancelled/);
  assert.match(explain("rejected", [event("rejected", { reason: "expired" })]), /delivery\.max_age/);
  assert.match(explain("rejected", [event("rejected")]), /operator cancelled/);
});

test("waiting mail promises a retry only after an attempt", () => {
  assert.doesNotMatch(explain("queued", [event("queued")]), /tried again/);
  assert.match(explain("queued", [event("deferred", { category: "mailbox_full" })]), /tried again.*mailbox is full/);
});
