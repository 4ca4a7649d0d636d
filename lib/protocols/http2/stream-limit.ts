// `node:http2` counts a stream against its limit for a while after it has closed, and so resets the streams of a client
// that is at the limit and not past it. The engine is therefore given a far higher limit than the client is told, and
// the router keeps the real one.
import { constants } from "node:http2";

const HEAD_LENGTH = 9;
const SETTING_LENGTH = 6;

export function engineStreamLimit(streams: number): number {
  return streams * 4 + 100;
}

/** `bytes` start with the engine's first frame, which is SETTINGS. */
export function advertiseStreamLimit(bytes: Buffer, streams: number): void {
  const end = HEAD_LENGTH + bytes.readUIntBE(0, 3);
  for (let at = HEAD_LENGTH; at < end; at += SETTING_LENGTH) {
    if (bytes.readUInt16BE(at) === constants.NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS)
      bytes.writeUInt32BE(streams, at + 2);
  }
}
