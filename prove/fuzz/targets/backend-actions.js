// What backends do in a script. A step's first byte picks one.
import { createHash } from "node:crypto";
import { fieldBlock, FLAG, FRAME, frame, MAX_PAYLOAD, settingsFrame } from "../../../testkit/http2-frames.js";
import { requestsIn } from "./bodies.js";
import { cut } from "./cutting.js";
import { byteAt, bytesOf, pairsOf } from "./script.js";

/** @typedef {import("./stage.js").Stage} Stage */

const WEBSOCKET_SUFFIX = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11";

/**
 * Answers the latest request on a link, and says which request that is.
 * @param {(stage: Stage, link: object, request: {fields: Map<string, string>, method: string}, step: string) => [string, (string | null)[]]} make
 *   gives the start of the head, and what follows it
 */
const answering = (make) => (stage, step) => {
  const link = stage.backend(step);
  if (!link || link.judge || link.hasStrayed) return;
  const requests = requestsIn(link.written);
  if (requests.length <= link.answers++) return void link.answers--;
  const [fields, method] = [new Map(requests.at(-1).fields), requests.at(-1).start[0]];
  const [head, rest] = make(stage, link, { fields, method }, step);
  link.send([`${head}x-for-request: ${fields.get("x-vcap-request-id")}\r\n\r\n${rest[0]}`, ...rest.slice(1)]);
};

/** @type {Record<string, (stage: Stage, step: string) => void>} */
export const BACKEND_ACTIONS = {
  // It accepts, sends any bytes, stops or starts reading, ends, or fails.
  o: (stage, step) => stage.backend(step),
  b(stage, step) {
    const link = stage.backend(step);
    if (link) Object.assign(link, { hasStrayed: true }).send(cut(step.slice(1), stage.random));
  },
  p: (stage, step) => stage.backend(step)?.toggleReading(),
  e: (stage, step) => stage.backend(step)?.send([null]),
  f: (stage, step) => stage.backends.at(-1 - (byteAt(step, 0) % stage.backends.length))?.fail(),

  // In HTTP/1.1: a sound answer, one that is cut between chunks, and a WebSocket.
  a: answering((stage, _link, { method }, step) => {
    const body = stage.filler(byteAt(step, 1));
    return [`HTTP/1.1 200 OK\r\nContent-Length: ${body.length}\r\n`, [method === "HEAD" ? "" : body]];
  }),
  c: answering((stage, _link, _request, step) => {
    const body = `${stage.filler(byteAt(step, 1))}.`;
    const head = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nx-is-cut: yes\r\n";
    return [head, [`${body.length.toString(16)}\r\n${body}\r\n`, null]];
  }),
  w: answering((stage, link, { fields }, step) => {
    const accept = createHash("sha1")
      .update(`${fields.get("sec-websocket-key")}${WEBSOCKET_SUFFIX}`)
      .digest("base64");
    Object.assign(link, { hasStrayed: true, tunnelFrom: link.written.length });
    const head = `HTTP/1.1 101 \r\nConnection: upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Accept: ${accept}\r\n`;
    return [head, [stage.filler(byteAt(step, 1))]];
  }),
};

/**
 * The high half of the step's first byte counts back from the newest link, and the low half from its newest stream.
 * @param {(id: number, flags: number, rest: string, stage: Stage) => Buffer} make is given the second byte as flags
 */
const framing = (make) => (stage, step) => {
  const link = stage.backend(String.fromCharCode(byteAt(step, 0) >> 4));
  if (!link?.judge) return;
  const id = Math.max(link.judge.lastOpened - 2 * (byteAt(step, 0) % 4), 1);
  stage.send(make(id, byteAt(step, 1), step.slice(2), stage), link);
};

/** As many frames as it takes. Only the last has the flags. */
export function dataFrames(id, flags, body) {
  const frames = [];
  for (let at = 0; at === 0 || at < body.length; at += MAX_PAYLOAD) {
    frames.push(frame(FRAME.data, at + MAX_PAYLOAD >= body.length ? flags : 0, id, body.slice(at, at + MAX_PAYLOAD)));
  }
  return Buffer.concat(frames);
}

/** @type {Record<string, (stage: Stage, step: string) => void>} */
export const HTTP2_BACKEND_ACTIONS = {
  // SETTINGS, a head or trailers from fields, DATA, and any frame on a stream or on none.
  g: framing((_id, _flags, rest) => (rest === "" ? settingsFrame() : frame(FRAME.settings, 0, 0, rest))),
  h: framing((id, flags, rest) => frame(FRAME.headers, flags ^ FLAG.endHeaders, id, fieldBlock(pairsOf(rest)))),
  i: framing((id, flags, rest, stage) => dataFrames(id, flags & FLAG.endStream, stage.filler(byteAt(rest, 0)))),
  j: framing((id, flags, rest) => frame(byteAt(rest, 0), flags, id, bytesOf(rest.slice(1)))),
  k: framing((_id, flags, rest) => frame(byteAt(rest, 0), flags, 0, bytesOf(rest.slice(1)))),
};
