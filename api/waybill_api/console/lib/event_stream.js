// Following the live tail. EventSource cannot send a header, so this reads the stream itself.

import { request } from "./api.js";
import { ApiError } from "./errors.js";
import { frames } from "./frames.js";

const OPENING_MS = 10_000;
const SILENT_HEARTBEATS = 2.2;

/**
 * Follow until `signal` aborts. `position.after` moves only once an event has been handled.
 * @param {object} tail
 * @param {CallOptions<"GET /v1/messages/tail">["query"]} tail.query
 * @param {{after: string | null}} tail.position
 * @param {AbortSignal} tail.signal
 * @param {(event: Loose) => void} tail.onEvent
 * @param {(state: string, why?: string) => void} tail.onState
 */
export async function follow({ query, position, signal, onEvent, onState }) {
  let retry = 3000;
  while (!signal.aborted) {
    const silence = new AbortController();
    let timeoutMs = OPENING_MS;
    let timer = setTimeout(() => silence.abort(), timeoutMs);
    let why = "The stream ended.";
    try {
      const response = await request("GET /v1/messages/tail", {
        query: { ...query, after: position.after },
        signal: AbortSignal.any([signal, silence.signal]),
      });
      position.after = response.headers.get("Waybill-Cursor");
      for await (const frame of response.body ? frames(response.body) : []) {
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
      why = error instanceof ApiError ? error.message : "The connection was lost.";
      if (error instanceof ApiError && [400, 401, 403, 404].includes(error.status)) {
        return onState("stopped", why);
      }
      if (silence.signal.aborted) why = "The heartbeat stopped.";
    } finally {
      clearTimeout(timer);
    }
    if (signal.aborted) return;
    onState("reconnecting", `${why} Nothing will be missed.`);
    await new Promise((resolve) => setTimeout(resolve, retry));
  }
}
