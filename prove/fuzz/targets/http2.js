// An input is a script for an HTTP/2 client and its backends.
import assert from "node:assert/strict";
import { Http2Connection } from "#lib/proxy/downstream/http2-connection";
import { FrameWatcher } from "#lib/protocols/http2/frame-watcher";
import { fieldBlock, FLAG, FRAME, frame, MAX_PAYLOAD, PREFACE, settingsFrame } from "../../../testkit/http2-frames.js";
import { cut, diceOf } from "./cutting.js";
import { Http2Judge } from "./http2-judge.js";
import { SEPARATOR } from "./script.js";
import { byteAt, bytesOf, LIMITS, pairsOf, Stage, STAGE_ACTIONS } from "./stage.js";

/**
 * @param {string[]} pieces
 * @returns {unknown[]} what a watcher alone finds in them
 */
function watch(pieces) {
  const events = [];
  const note = (...event) => events.push(event) > 0;
  const watcher = new FrameWatcher({ onFrame: note, onFieldBlock: note, onStreamEnd: note }, PREFACE.length);
  for (const piece of pieces) watcher.follow(bytesOf(piece));
  return [events, watcher.unfinishedBytes];
}

/** The step's first byte has the frame's flags. END_HEADERS is turned round, so that most heads are whole. */
function open(stage, step, makeBlock) {
  const id = (stage.lastId += 2);
  stage.send(frame(FRAME.headers, byteAt(step, 0) ^ FLAG.endHeaders, id, makeBlock(id)));
}

const onStream = (stage, step, type, payload) => frame(type, byteAt(step, 1), stage.idFor(step), payload);
const bulkOn = (stage, step) => onStream(stage, step, FRAME.data, stage.filler(byteAt(step, 2), MAX_PAYLOAD));

/** @type {Record<string, (stage: Stage, step: string) => void>} */
const ACTIONS = {
  ...STAGE_ACTIONS,
  // The client: a stream from fields or from a block's bytes, trailers, DATA, and any frame on a stream or on none.
  S: (stage, step) => open(stage, step, (id) => fieldBlock([...pairsOf(step.slice(1)), ["x-stream", id]])),
  s: (stage, step) => open(stage, step, () => bytesOf(step.slice(1))),
  H: (stage, step) => stage.send(onStream(stage, step, FRAME.headers, fieldBlock(pairsOf(step.slice(2))))),
  D: (stage, step) => stage.send(onStream(stage, step, FRAME.data, bytesOf(step.slice(2)))),
  d: (stage, step) => stage.send(bulkOn(stage, step)),
  F: (stage, step) => stage.send(onStream(stage, step, byteAt(step, 2), bytesOf(step.slice(3)))),
  C: (stage, step) => stage.send(frame(byteAt(step, 0), byteAt(step, 1), 0, bytesOf(step.slice(2)))),
  // DATA, in one read with a head that is left open.
  u(stage, step) {
    const bytes = Buffer.concat([bulkOn(stage, step), frame(FRAME.headers, 0, stage.idFor(step))]);
    stage.send(bytes, (text) => [text]);
  },
};

/** @param {Buffer} input */
async function run(input) {
  const [random, judge] = [diceOf(input), new Http2Judge()];
  const stage = new Stage(random, judge, Http2Connection);
  stage.send(Buffer.concat([bytesOf(PREFACE), settingsFrame()]));
  await stage.play(input, ACTIONS);
  judge.conclude();
  if (random.below(4) === 0) assert.deepEqual(watch(cut(stage.sent, random)), watch([stage.sent]));
}

const head = (method) => `:method=${method}|:path=/|:authority=a.test|:scheme=https`;
const [GET, POST] = [`S\x01${head("GET")}`, `S\0${head("POST")}`];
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
    [POST, "o", "P", "a\0\x05", ...WIDEN, "T", PING, "T", ...Array(6).fill("u\0\0\x05")],
  ].map((steps) => steps.join(SEPARATOR)),
  words: [
    ...Object.keys(ACTIONS).map((letter) => SEPARATOR + letter),
    ...["|", "=", "\0", "\r\n", "\0\0\0\0", "\0\0\0\x01", "\x7f\xff\xff\xff", "\xff\x80\x01", "\x7f\x01", "HEAD"],
    ...["|content-length=1", "|expect=100-continue", "|te=trailers", "|host=b", "|transfer-encoding=chunked", "|:x=y"],
    ...["CONNECT", "|:protocol=websocket", "Content-Length: 3\r\n", "101", "204", "304", "600"],
    `${SEPARATOR}${PING}`.repeat(12),
    `${SEPARATOR}F\0\0\x09`.repeat(4),
  ],
  separator: SEPARATOR,
  longest: 4000,
};
