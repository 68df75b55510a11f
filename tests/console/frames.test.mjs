import assert from "node:assert/strict";
import { test } from "node:test";

import { frames } from "../../api/waybill_api/console/lib/frames.js";

const encode = (text) => new TextEncoder().encode(text);

async function parse(...chunks) {
  const found = [];
  for await (const frame of frames(ReadableStream.from(chunks))) found.push(frame);
  return found;
}

const DATA = '{"subject":"Grüße: 📬 \u2028 and more"}';
const STREAM = encode(
  `retry: 3000\n\nevent: ready\ndata: {}\n\nid: 7\nevent: message\ndata: ${DATA}\n\n`,
);
const FRAMES = [
  { retry: "3000" },
  { event: "ready", data: "{}" },
  { id: "7", event: "message", data: DATA },
];

test("several frames in one chunk come out in order", async () => {
  assert.deepEqual(await parse(STREAM), FRAMES);
});

test("frames may arrive a byte at a time, even within a character", async () => {
  assert.deepEqual(await parse(...Array.from(STREAM, (byte) => Uint8Array.of(byte))), FRAMES);
});

test("a frame that the connection cut short is dropped", async () => {
  assert.deepEqual(await parse(STREAM, encode("id: 8\nevent: message\ndata: {}\n")), FRAMES);
});

test("only one space after the colon is removed", async () => {
  assert.deepEqual(await parse(encode("event:a\ndata:  b\n\n")), [{ event: "a", data: " b" }]);
});

test("an empty stream has no frames", async () => {
  assert.deepEqual(await parse(), []);
});
