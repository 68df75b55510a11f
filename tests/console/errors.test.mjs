import assert from "node:assert/strict";
import { test } from "node:test";

import { ApiError, fieldFor } from "../../api/waybill_api/console/lib/errors.js";

test("an error belongs to the field with the longest name that begins its path", () => {
  const names = ["to", "limits", "limits.rate", "tags"];
  assert.deepEqual(
    ["to.1", "limits.rate", "limits.daily", "token"].map((path) => fieldFor(path, names)),
    ["to", "limits.rate", "limits", undefined],
  );
});

test("only a refusal shows that nothing was done", () => {
  const uncertain = [0, 400, 409, 429, 500, 504].map((status) => new ApiError(status).isUncertain);
  assert.deepEqual(uncertain, [true, false, false, false, true, true]);
});
