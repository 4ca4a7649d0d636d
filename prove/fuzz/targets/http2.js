// An input is a script for an HTTP/2 client and its backends.
import { Http2ServerSession } from "#lib/protocols/http2/server-session";
import { fieldBlock, FLAG, FRAME, frame, PREFACE, settingsFrame } from "../../../testkit/http2-frames.js";
import { dataFrames, HTTP2_BACKEND_ACTIONS } from "./backend-actions.js";
import { assertSameWhenCut } from "./bare-session.js";
import { diceOf } from "./cutting.js";
import { Http2Judge } from "./http2-judge.js";
import { byteAt, bytesOf, pairsOf, SEPARATOR } from "./script.js";
import { LIMITS, Stage, STAGE_ACTIONS } from "./stage.js";

/** The step's first byte has the frame's flags. END_HEADERS is turned round, so that most heads are whole. */
function open(stage, step, block) {
  stage.send(frame(FRAME.headers, byteAt(step, 0) ^ FLAG.endHeaders, (stage.lastId += 2), block));
}

const onStream = (stage, step, type, payload) => frame(type, byteAt(step, 1), stage.idFor(step), payload);

/** @type {Record<string, (stage: Stage, step: string) => void>} */
const ACTIONS = {
  ...STAGE_ACTIONS,
  ...HTTP2_BACKEND_ACTIONS,
  // The client: any bytes, a stream from fields or from a block's bytes, trailers, DATA, and any frame on a stream or on none.
  W: (stage, step) => stage.send(bytesOf(step)),
  S: (stage, step) => open(stage, step, fieldBlock(pairsOf(step.slice(1)))),
  s: (stage, step) => open(stage, step, bytesOf(step.slice(1))),
  H: (stage, step) => stage.send(onStream(stage, step, FRAME.headers, fieldBlock(pairsOf(step.slice(2))))),
  D: (stage, step) => stage.send(onStream(stage, step, FRAME.data, bytesOf(step.slice(2)))),
  d: (stage, step) => stage.send(dataFrames(stage.idFor(step), byteAt(step, 1) & 1, stage.filler(byteAt(step, 2)))),
  F: (stage, step) => stage.send(onStream(stage, step, byteAt(step, 2), bytesOf(step.slice(3)))),
  C: (stage, step) => stage.send(frame(byteAt(step, 0), byteAt(step, 1), 0, bytesOf(step.slice(2)))),
};

/** @type {(random: import("../../../testkit/random.js").Random) => Stage} */
export function newHttp2Stage(random) {
  const stage = new Stage(random, new Http2Judge("client"), "HTTP/2.0");
  stage.send(Buffer.concat([bytesOf(PREFACE), settingsFrame()]));
  return stage;
}

/** @param {Buffer} input */
async function run(input) {
  const random = diceOf(input);
  const stage = newHttp2Stage(random);
  await stage.play(input, ACTIONS);
  if (random.oneIn(4))
    assertSameWhenCut((owner) => new Http2ServerSession(owner, LIMITS, true), stage.link.read, random);
}

const head = (method) => `:method=${method}|:path=/|:authority=a.test|:scheme=https`;
const [GET, POST] = [`S\x01${head("GET")}`, `S\0${head("POST")}`];
const WEBSOCKET = `S\0${head("CONNECT")}|:protocol=websocket|sec-websocket-version=13`;
const PING = "C\x06\x008 bytes.";
const WIDEN = ["F\0\0\x08\0\x10\0\0", "C\x08\0\0\x10\0\0"];
const CHUNKED = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nA: 1\r\nA: 2\r\n\r\n1\r\na\r\n0\r\nB: 1\r\n\r\n";
/** A GET of a.test, with each way that HPACK has to write a field. */
const PACKED = "\x20\x82\x87\x84\x41\x06a.test\x10\x01x\x01y\x0f\x2b\x01z";

/** @type {import("../parts.js").Target} */
export const target = {
  run,
  seeds: [
    [`${GET}|cookie=a|cookie=b`, "o", "a\0\x02", GET, "o", `b\0${CHUNKED}`, PING, "G", "C\x04\x01"],
    [`${POST}|content-length=2`, "o", "D\0\0a", "D\0\x01b", "a\0\x01", POST, "D\0\0a", "H\0\x05x=y", "a"],
    [GET, "o", "a\0\x06", ...WIDEN, "T\x08", "T\xff"],
    [POST, "o", "p", "d\0\0\x05", "d\0\0\x05", "p", "d\0\0\x06", "p", "d\0\0\x06", "d\0\x01\x06"],
    ["C\x04\0\0\x04\0\0\0\x01", GET, "o", "a\0\x03", "P", "C\x04\0\0\x04\x7f\xff\xff\xff", GET, "a\0\x06", "P"],
    [POST, POST, POST, POST, POST, "F\x01\0\x03\0\0\0\0", "f", "e", "C\x07\0\0\0\0\0\0\0\0\0", "E"],
    [`s\x01${PACKED}`, "o", "b\0HTTP/1.1 103 \r\n\r\nHTTP/1.0 200 \r\n\r\n", "e"],
    [`s\x29\x02\0\0\0\0\x10${PACKED}\0\0`, "o", "b\0HTTP/1.1 205 \r\nContent-Length: 1\r\n\r\na"],
    [`s\x05${PACKED.slice(0, 7)}`, "T\x01", `F\0\x04\x09${PACKED.slice(7)}`, "o", "s\x04\x82", "T\xff"],
    [POST, ...Array(LIMITS.controlFrames + LIMITS.streams).fill(PING)],
    [`${GET}|x=${"a".repeat(LIMITS.requestHead)}`],
    [`${POST}|x=${"a".repeat(1000)}`, "H\0\x05x=y", `S\x01${head("GET")}|authorization=NTLM a`, "c\0\x05", ...WIDEN],
    [GET, "G", "T", "C\x06\x01bye!\0\0\0\0", GET, "a\x01\x03", "C\x04\0\0\x01\0\0\0\0"],
    [WEBSOCKET, "D\0\0early", "w\0\x05", "d\0\0\x05", "p", "d\0\0\x04", "p", ...WIDEN, "D\0\x01", "e"],
    [POST.replace("a.test", "b.test"), "g", "d\0\0\x05", "h\0\0:status=200", "i\0\0\x05", ...WIDEN, "i\0\x01\x02"],
    ["C\x04\0\0\x04\0\x10\0\0", GET, GET, "a\0\x06", "a\x01\x06", "T\x08", "C\x08\0\0\0\x80\0", "T\x10", "T\xff"],
    [
      "J",
      GET,
      POST,
      "D\0\x01",
      POST,
      "F\0\0\x03\0\0\0\x08",
      POST,
      "D\0\0a",
      "F\0\0\x02\0\0\0\0\0",
      "J",
      "a",
      "a\x01",
      "X",
    ],
    [POST, "C\x04\0\0\x05\0\x01\0\0", "C\x07\0\0\0\0\0\0\0\0\x02", "W\0\0\0\x01\x05\0\0\0\x02"],
    [WEBSOCKET, "T", "o", "T", "w", "T", "H\0\x05:x=y"],
    [GET.replace("a.test", "b.test"), "g", "T", "h\0\0:status=200", "i\0\0\x05"],
    [WEBSOCKET, "w\0\x06", "T\x01", "f", WEBSOCKET, "w", "T\x01", "F\0\0\x03\0\0\0\x08"],
  ].map((steps) => steps.join(SEPARATOR)),
  words: [
    ...Object.keys(ACTIONS).map((letter) => SEPARATOR + letter),
    ...["|", "=", "\0", "\r\n", "\0\0\0\0", "\0\0\0\x01", "\x7f\xff\xff\xff", "\xff\x80\x01", "\x7f\x01", "HEAD"],
    ...["|content-length=1", "|expect=100-continue", "|te=trailers", "|host=b", "|transfer-encoding=chunked", "|:x=y"],
    ...["b.test", "CONNECT", "|:protocol=websocket", "Content-Length: 3\r\n", "101", "204", "304", "600"],
    `${SEPARATOR}${PING}`.repeat(12),
    `${SEPARATOR}F\0\0\x09`.repeat(4),
  ],
  separator: SEPARATOR,
  longest: 4000,
};
