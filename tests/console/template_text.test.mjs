import assert from "node:assert/strict";
import { test } from "node:test";

import {
  parseValues,
  parseVariables,
  showVariables,
} from "../../api/waybill_api/console/lib/template_text.js";
import { chance } from "./chance.mjs";

test("variables may be typed with any separator", () => {
  for (const text of ["name, plan?", " name;plan ? ,", "name\nplan?"]) {
    assert.equal(showVariables(parseVariables(text)), "name, plan?");
  }
});

test("any variables come back from their text", () => {
  const { below, text } = chance(3);
  for (let round = 0; round < 300; round++) {
    const variables = Array.from({ length: below(5) }, () => ({
      name: `v${text([..."aZ0_-"], 6)}`,
      required: below(2) === 1,
    }));
    assert.deepEqual(parseVariables(showVariables(variables)), variables);
  }
});

test("values must be a JSON object, and the error names their field", () => {
  assert.deepEqual(
    [" ", '{"constructor": 1}'].map((text) => parseValues("values", text)),
    [{}, { constructor: 1 }],
  );
  for (const text of ["{name: 1}", "[]", "null", '"a"']) {
    assert.throws(
      () => parseValues("values", text),
      (error) => error.fields[0].path === "values",
    );
  }
});
