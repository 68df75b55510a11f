// Following the live tail. EventSource cannot send a header, so this reads the stream itself.

import { request } from "./api.js";

const OPENING_MS = 10_000;
const SILENT_HEARTBEATS = 2.2;

/** Parses server-sent events as Waybill writes them: LF line ends, and each field at most once. */
export async function* frames(body) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let chunk; !(chunk = await reader.read()).done; ) {
    const blocks = (unfinished + chunk.value).split("\n\n");
    unfinished = blocks.pop();
    for (const block of blocks) {
      yield Object.fromEntries(block.split("\n").map((line) => line.match(/^(\w*): ?(.*)$/s).slice(1)));
    }
  }
}

/** Follows until `signal` aborts. `position.after` moves only once an event has been handled. */
export async function follow({ query, position, signal, onEvent, onState }) {
  let retry = 3000;
  while (!signal.aborted) {
    const silence = new AbortController();
    let timeoutMs = OPENING_MS;
    let timer = setTimeout(() => silence.abort(), timeoutMs);
    let why = "The stream ended.";
    try {
      const response = await request("GET", "messages/tail", {
        query: { ...query, after: position.after },
        signal: AbortSignal.any([signal, silence.signal]),
      });
      position.after = response.headers.get("Waybill-Cursor");
      for await (const frame of frames(response.body)) {
        if (signal.aborted) break;
        retry = Number(frame.retry ?? retry);
        if (frame.event === "ready") {
          timeoutMs = JSON.parse(frame.data).heartbeatSeconds * 1000 * SILENT_HEARTBEATS;
          onState("live");
        } else if (frame.event === "message") {
          onEvent(JSON.parse(frame.data));
          position.after = frame.id;
        }
        clearTimeout(timer);
        timer = setTimeout(() => silence.abort(), timeoutMs);
      }
    } catch (error) {
      if ([400, 401, 403].includes(error.status)) return onState("stopped", error.message);
      why = error.status === undefined ? "The connection was lost." : error.message;
      if (silence.signal.aborted) why = "The heartbeat stopped.";
    } finally {
      clearTimeout(timer);
    }
    if (signal.aborted) return;
    onState("reconnecting", `${why} Nothing will be missed.`);
    await new Promise((resolve) => setTimeout(resolve, retry));
  }
}
