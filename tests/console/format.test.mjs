// These expect the locale and the time zone that test_modules.py sets.

import assert from "node:assert/strict";
import { test } from "node:test";

import {
  breakPoints,
  bytes,
  count,
  day,
  duration,
  midnight,
  moment,
  percent,
  words,
} from "../../api/waybill_api/console/lib/format.js";
import { chance } from "./chance.mjs";

test("a count is grouped in thousands", () => {
  assert.equal(count(1234567), "1,234,567");
});

test("a missing figure is a dash, but zero is a figure", () => {
  assert.deepEqual([null, undefined, 0, 99.5].map(percent), ["–", "–", "0%", "99.5%"]);
  assert.deepEqual([null, 0].map(duration), ["–", "0 ms"]);
});

test("a duration uses the largest unit that fits, with at most one decimal", () => {
  assert.deepEqual([999, 1000, 1234, 90_000, 3_600_000, 129_600_000].map(duration), [
    "999 ms",
    "1 s",
    "1.2 s",
    "1.5 min",
    "1 h",
    "1.5 d",
  ]);
});

test("a size is in bytes below 1000, and in whole kilobytes from there", () => {
  assert.deepEqual([999, 1000, 1500, 2_000_000].map(bytes), ["999 B", "1 kB", "2 kB", "2,000 kB"]);
});

test("a time is local, and shows its day and year only if they are not today's", (t) => {
  t.mock.timers.enable({ apis: ["Date"], now: new Date("2026-03-02T20:00:00Z") });
  assert.equal(moment("2026-03-02T08:05:09Z"), "00:05:09");
  assert.match(moment("2026-03-02T07:05:09Z"), /^Mar 1\D+23:05:09$/);
  assert.match(moment("2025-03-02T20:00:00Z"), /^Mar 2, 2025\D+12:00:00$/);
});

test("a day does not move with the time zone", () => {
  assert.equal(day("2026-03-01"), "Mar 1");
});

test("a list is split at commas, without spaces or empty items", () => {
  assert.deepEqual(words(" a, b c ,, "), ["a", "b c"]);
  assert.deepEqual(words(""), []);
});

test("a day's filter runs from the reader's midnight, also when the clocks change", () => {
  assert.deepEqual(
    [midnight("2026-03-08"), midnight("2026-03-08", 1), midnight("soon"), midnight(null)],
    ["2026-03-08T08:00:00.000Z", "2026-03-09T07:00:00.000Z", "soon", null],
  );
});

test("only a long word gets places to break, at its punctuation", () => {
  assert.deepEqual(breakPoints("Your order is confirmed"), ["Your order is confirmed"]);
  assert.deepEqual(breakPoints("to accounts.payable@example.org"), [
    "to ",
    "accounts.",
    "payable@",
    "example.",
    "org",
  ]);
});

test("breaking loses nothing, splits no character, and leaves no long word", () => {
  const { text } = chance(4);
  for (let round = 0; round < 500; round++) {
    const given = text([..."aaaaaaaaaaaaaaaaaaaaaaaaaé📬📬.@ \n"], 200);
    const pieces = breakPoints(given);
    assert.equal(pieces.join(""), given);
    assert.ok(pieces.every((piece) => piece.isWellFormed() && !/\S{24}/u.test(piece)));
  }
});
