import assert from "node:assert/strict";
import { test } from "node:test";

import { readRows } from "../../api/waybill_api/console/lib/paging.js";
import { chance } from "./chance.mjs";

const PAGE = 5;

const row = (number) => ({ id: String(number) });
const numbers = ({ rows }) => rows.map(({ id }) => Number(id));
const downFrom = (high, low = 1) => Array.from({ length: high - low + 1 }, (_, n) => high - n);

/** A list like the API's: newest first, with a row's id as the cursor. */
const listOf = (stored) => async (cursor) => {
  const rest = stored.filter((number) => cursor === null || number < Number(cursor));
  return {
    data: rest.slice(0, PAGE).map(row),
    nextCursor: rest.length > PAGE ? String(rest[PAGE - 1]) : null,
  };
};

test("with nothing held, the newest page is read", async () => {
  const found = await readRows(listOf(downFrom(20)), null);
  assert.deepEqual([numbers(found), found.hasMore], [downFrom(20, 16), true]);
});

test("a few new rows go above the stretch, which keeps its end", async () => {
  const found = await readRows(listOf(downFrom(22)), { first: "20", count: 10 });
  assert.deepEqual([numbers(found), found.isBehind], [downFrom(22, 11), false]);
});

test("a page of new rows is left out, and the reader is told", async () => {
  const found = await readRows(listOf(downFrom(900)), { first: "20", count: 10 });
  assert.deepEqual([numbers(found), found.isBehind], [downFrom(19, 11), true]);
});

test("a first row that was removed goes", async () => {
  const found = await readRows(listOf(downFrom(19)), { first: "20", count: 10 });
  assert.deepEqual([numbers(found), found.isBehind], [downFrom(19, 10), false]);
});

test("whatever comes and goes, no row of the stretch is skipped or repeated", async () => {
  const { below } = chance(2);
  for (let round = 0; round < 1000; round++) {
    const [first, count] = [1 + below(30), PAGE * (1 + below(4))];
    const stored = downFrom(first + below(12)).filter((number) => number === first || below(5));

    const found = await readRows(listOf(stored), { first: String(first), count });

    const start = found.isBehind ? stored.indexOf(first) + 1 : 0;
    const end = stored.indexOf(first) + count;
    assert.deepEqual(numbers(found), stored.slice(start, end));
    assert.equal(found.hasMore, stored.length > end);
  }
});
