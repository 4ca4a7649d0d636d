import type { SessionOptions, Settings } from "node:http2";

/** What one stream may send ahead of its reader, which is also what a paused stream holds in memory. */
const STREAM_WINDOW = 256 * 1024;
/** The engine gives this window back as bytes arrive, so it bounds only what is in flight. */
export const CONNECTION_WINDOW = 4 * 1024 * 1024;

type EngineOptions = SessionOptions & { maxSessionInvalidFrames: number };

/** The engine's own limits are set beyond the router's, since it can only reset where the router would answer. */
export function engineOptions(maxHead: number, streams: number, settings: Settings): EngineOptions {
  return {
    maxHeaderListPairs: maxHead,
    maxSendHeaderBlockLength: 2 ** 31 - 1,
    // It would count empty DATA frames too, and for the whole life of a connection.
    maxSessionInvalidFrames: 2 ** 32 - 1,
    maxSessionMemory: 16 + Math.ceil(streams / 2),
    settings: { initialWindowSize: STREAM_WINDOW, maxHeaderListSize: Math.min(maxHead * 4, 2 ** 24 - 1), ...settings },
  };
}
