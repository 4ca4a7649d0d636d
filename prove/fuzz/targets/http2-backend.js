// An input is a script for HTTP/2 backends, which may send anything, and for a client that sends only sound frames.
import { Http2ClientSession } from "#lib/protocols/http2/client-session";
import {
  fieldBlock,
  FLAG,
  FRAME,
  frame,
  headFrames,
  SETTING,
  settingsFrame,
  uint32,
} from "../../../testkit/http2-frames.js";
import { dataFrames, HTTP2_BACKEND_ACTIONS } from "./backend-actions.js";
import { assertSameWhenCut } from "./bare-session.js";
import { diceOf } from "./cutting.js";
import { newHttp2Stage } from "./http2.js";
import { byteAt, pairsOf, SEPARATOR } from "./script.js";
import { LIMITS, STAGE_ACTIONS } from "./stage.js";

const CANCEL = 8;
/** The first three have no body. */
const REQUESTS = [
  ":method=GET",
  ":method=HEAD",
  ":method=POST",
  ":method=POST",
  ":method=PUT|content-length=70000",
  ":method=POST|content-type=application/grpc|te=trailers",
  ":method=POST|expect=100-continue",
].map((fields) => fieldBlock(pairsOf(`:path=/|:authority=b.test|:scheme=https|${fields}`)));
const WINDOWS = [1, 1000, 70_000, 2 ** 20];
const windowOf = (step) => WINDOWS[byteAt(step, 1) % WINDOWS.length];

/** @type {Record<string, (stage: import("./stage.js").Stage, step: string) => void>} */
const ACTIONS = {
  ...Object.fromEntries([..."obpefPEJGT"].map((letter) => [letter, STAGE_ACTIONS[letter]])),
  ...HTTP2_BACKEND_ACTIONS,
  // The client: a request, DATA, trailers, a reset, more window, and another window for every stream.
  S(stage, step) {
    const kind = byteAt(step, 0) % REQUESTS.length;
    stage.send(headFrames((stage.lastId += 2), REQUESTS[kind], kind < 3));
  },
  D: (stage, step) =>
    stage.send(dataFrames(stage.idFor(step), byteAt(step, 1) & FLAG.endStream, stage.filler(byteAt(step, 2)))),
  H: (stage, step) => stage.send(headFrames(stage.idFor(step), fieldBlock([["x", "y"]]), true)),
  R: (stage, step) => stage.send(frame(FRAME.reset, 0, stage.idFor(step), uint32(CANCEL))),
  U(stage, step) {
    for (const id of [0, stage.idFor(step)]) stage.send(frame(FRAME.windowUpdate, 0, id, uint32(windowOf(step))));
  },
  I: (stage, step) => stage.send(settingsFrame({ [SETTING.window]: windowOf(step) })),
};

function newBareSession(owner) {
  const session = new Http2ClientSession(owner, LIMITS);
  const line = { method: "GET", scheme: "http", authority: "b.test", path: "/" };
  for (let count = 0; count < LIMITS.streams; count++) owner.onStream(session.request(line, ""));
  return session;
}

/** @param {Buffer} input */
async function run(input) {
  const random = diceOf(input);
  const stage = newHttp2Stage(random);
  await stage.play(input, ACTIONS);
  if (stage.backends.length > 0 && random.oneIn(4)) assertSameWhenCut(newBareSession, stage.backends[0].read, random);
}

const [GET, HEAD, POST, PUT, GRPC, EXPECTING] = ["S\0", "S\x01", "S\x03", "S\x04", "S\x05", "S\x06"];
const READY = ["g", "T"];
const OK = "h\0\0:status=200";
const reset = (code) => `j\0\0\x03\0\0\0${code}`;
const goAway = (last, code) => `k\0\0\x07\0\0\0${last}\0\0\0${code}`;
const WIDEN = ["j\0\0\x08\0\x10\0\0", "k\0\0\x08\0\x10\0\0"];
/** For the table, and never put in the router's own. */
const LONG_COOKIE = `\x77\x7f\x81\x01${"v".repeat(256)}`;
const WIDE_STREAMS = "g\0\0\0\x04\0\x10\0\0";

/** @type {import("../parts.js").Target} */
export const target = {
  run,
  seeds: [
    [
      GET,
      ...READY,
      `${OK}|content-length=10|cookie=a`,
      "i\0\x01\x02",
      HEAD,
      "T",
      `${OK}|content-length=1`,
      "i\0\x01\0",
    ],
    [GRPC, "D\0\0\x02", ...READY, "k\0\x01\x04", OK, "i\0\0\x02", "H", "h\0\x01grpc-status=0", "k\0\0\x068 bytes."],
    [
      EXPECTING,
      ...READY,
      "h\0\0:status=100",
      "D\0\x01\x03",
      `${OK}|content-length=1|trailer=x`,
      "i\0\0\x01",
      "h\0\x01x=y",
    ],
    [PUT, ...READY, "D\0\x01\x05", "h\0\x01:status=200", "T\x01", ...WIDEN, PUT, "D\0\x01\x05", "h\0\x01:status=413"],
    [GET, ...READY, OK, "i\0\0\x05", "T", "U\0\x01"],
    [GET, ...READY, OK, "i\0\0\x06", "T", "i\0\x01\x05", reset("\0"), "U\0\x02", "U\0\x03"],
    [GET, ...READY, OK, "i\0\0\x05", "T", "i\0\0\x06", "i\0\0\x06", "T\x01", "U\0\x03", "i\0\0\x06", reset("\0")],
    [POST, "D\0\0\x03", ...READY, reset("\x07"), ...READY, goAway("\0", "\0"), ...READY, "D\0\x01\x01", OK, "e"],
    [GET, GET, GET, "g\0\0\0\x03\0\0\0\x02\0\x01\0\0\0\0", "T", ...READY, "R\x01", goAway("\x01", "\x02"), "f"],
    [POST, POST, WIDE_STREAMS, "T", "D\0\0\x05", "D\x01\0\x05", "T", POST, "R", "k\0\0\x08\0\0\x80\0", "D\x01\x01\x02"],
    [POST, POST, WIDE_STREAMS, "T", "p", "D\0\0\x05", "D\x01\x01\x03", "T", "p", ...WIDEN, "D\0\x01\x06", "T\xff"],
    [
      GET,
      ...READY,
      "j\0\0\x01\x88",
      "j\0\x04\x09\x40\x01a\x01b",
      "j\0\x09\0\x02a\0\0",
      GET,
      "T",
      "j\0\x05\x01\x88\xbe",
    ],
    [GET, ...READY, `${OK}|x=${"a".repeat(300)}`, "I", "P", "i\0\0\x04", "P", "I\0\x03", "G", "E"],
    [GET, "b\0HTTP/1.1 400 Bad Request\r\n\r\n", "T", GET, "g\0\0\0\x03\0\0\0\0", "T", GET, "e", "T\xff"],
    [GET, ...READY, `j\0\x04\x01\x88${LONG_COOKIE}${"\xbe".repeat(140)}`, "i\0\x01\x01"],
    [
      "J",
      GET,
      POST,
      "D\0\x01\x02",
      GET,
      "R",
      "J",
      ...READY,
      "J",
      OK,
      "i\0\x01\x02",
      "h\x01\0:status=204",
      "i\x01\0\x01",
      "J",
    ],
    [
      GET,
      GET,
      ...READY,
      `${OK}|content-length=1`,
      "i\0\0\x02",
      "J",
      "h\x01\x01:status=200",
      "h\x01\x01x=y",
      goAway("\x01", "\0"),
      "J",
    ],
  ].map((steps) => steps.join(SEPARATOR)),
  words: [
    ...Object.keys(ACTIONS).map((letter) => SEPARATOR + letter),
    ...[GET, POST, OK, "g", reset("\x07"), reset("\0"), goAway("\x01", "\0"), ...WIDEN].map((step) => SEPARATOR + step),
    ...["|", "=", "\r\n", "\0\0\0\0", "\0\0\0\x01", "\x7f\xff\xff\xff", "\0\x03\0\0\0\x01", "\0\x04\0\0\0\x01"],
    ...["|content-length=1", "|trailer=x", "|transfer-encoding=chunked", "|:status=103", "|:path=/", "|host=b"],
    ...["101", "103", "204", "205", "304", "600"],
    `${SEPARATOR}i\0\0\0`.repeat(12),
  ],
  separator: SEPARATOR,
  longest: 4000,
};
