// An input is a script for a SPDY client and its backends.
import { SpdyServerSession } from "#lib/protocols/spdy/server-session";
import { Compression, control, data, plainBlock, TYPE } from "../../../testkit/spdy-frames.js";
import { HTTP2_BACKEND_ACTIONS } from "./backend-actions.js";
import { assertSameWhenCut } from "./bare-session.js";
import { diceOf } from "./cutting.js";
import { byteAt, bytesOf, pairsOf, SEPARATOR } from "./script.js";
import { SpdyJudge } from "./spdy-judge.js";
import { LIMITS, Stage, STAGE_ACTIONS } from "./stage.js";

class SpdyStage extends Stage {
  compression = new Compression();

  open(flags, block) {
    this.send(control(TYPE.open, flags, (this.lastId += 2), 0, "\0\0", this.compression.deflate(block)));
  }
}

/** @type {Record<string, (stage: SpdyStage, step: string) => void>} */
const ACTIONS = {
  ...STAGE_ACTIONS,
  ...HTTP2_BACKEND_ACTIONS,
  // The client: any bytes, a stream from fields or from a block's bytes, trailers, DATA, and any control frame.
  W: (stage, step) => stage.send(bytesOf(step)),
  S: (stage, step) => stage.open(byteAt(step, 0), plainBlock(pairsOf(step.slice(1)))),
  s: (stage, step) => stage.open(byteAt(step, 0), bytesOf(step.slice(1))),
  H(stage, step) {
    const block = stage.compression.deflate(plainBlock(pairsOf(step.slice(2))));
    stage.send(control(TYPE.headers, byteAt(step, 1), stage.idFor(step), block));
  },
  D: (stage, step) => stage.send(data(stage.idFor(step), byteAt(step, 1), step.slice(2))),
  d: (stage, step) => stage.send(data(stage.idFor(step), byteAt(step, 1) & 1, stage.filler(byteAt(step, 2)))),
  C: (stage, step) => stage.send(control(byteAt(step, 0), byteAt(step, 1), step.slice(2))),
};

/** @param {Buffer} input */
async function run(input) {
  const random = diceOf(input);
  const protocol = random.pick(["SPDY/3.1", "SPDY/3"]);
  const stage = new SpdyStage(random, new SpdyJudge(protocol), protocol);
  await stage.play(input, ACTIONS);
  if (random.oneIn(4))
    assertSameWhenCut((owner) => new SpdyServerSession(owner, LIMITS, protocol), stage.link.read, random);
}

const head = (method) => `:method=${method}|:path=/|:version=HTTP/1.1|:host=a.test|:scheme=https`;
const [GET, POST] = [`S\x01${head("GET")}`, `S\0${head("POST")}`];
const settingWindow = (size) => `C\x04\0\0\0\0\x01\0\0\0\x07${size}`;
const CHUNKED = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nA: 1\r\nA: 2\r\n\r\n1\r\na\r\n0\r\nB: 1\r\n\r\n";
const firstFrame = control(TYPE.open, 1, 1, 0, "\0\0", new Compression().deflate(plainBlock(pairsOf(head("GET")))));

/** @type {import("../parts.js").Target} */
export const target = {
  run,
  seeds: [
    [`${GET}|cookie=a\0b`, "a\0\x02", GET, `b\0${CHUNKED}`, "C\x06\0\0\0\0\x01", "G"],
    [`${POST}|content-length=2`, "o", "D\0\0a", "D\0\x01b", "a\0\x01", POST, "D\0\0a", "H\0\x01x=y", "a"],
    [GET, "a\0\x06", "C\x09\0\0\0\0\x01\0\x01\0\0", "C\x09\0\0\0\0\0\0\x10\0\0", "T\x08", "T\xff"],
    [POST, "o", "p", "d\0\0\x05", "d\0\0\x05", "p", "d\0\0\x06", "p", "d\0\0\x06", "d\0\0\x06", "d\0\x01\x06"],
    [settingWindow("\0\0\0\x01"), GET, "a\0\x03", "P", settingWindow("\x7f\xff\xff\xff"), GET, "a\0\x06", "P"],
    [POST, POST, POST, POST, POST, "C\x03\0\0\0\0\x03\0\0\0\x05", "f", "e", "C\x07\0\0\0\0\0\0\0\0\0", "E"],
    [`s\x01${plainBlock(pairsOf(head("HEAD"))).latin1Slice()}`, "b\0HTTP/1.1 103 \r\n\r\nHTTP/1.0 200 \r\n\r\n", "e"],
    [`W${firstFrame.latin1Slice(0, 20)}`, "T\x01", `W${firstFrame.latin1Slice(20)}`, "o"],
    [POST, "C\x09\0\0\0\0\x01\x7f\xff\xff\xff", "C\x09\0\0\0\0\0\x7f\xff\xff\xff"],
    [POST, ...Array(LIMITS.controlFrames + LIMITS.streams).fill("C\x06\0\0\0\0\x01")],
    [POST, "a\0\x06", "C\x09\0\0\0\0\x01\0\0\0\x09", "T\x08", "C\x09\0\0\0\0\0\0\x10\0\0", "P", "T\x08", "P"],
    [GET, "a\0\x06", "C\x09\0\0\0\0\x01\0\x10\0\0", "C\x09\0\0\0\0\0\0\x10\0\0", GET, "a\0\x05"],
    [`${GET}|x=${"a".repeat(LIMITS.requestHead)}`],
    [GET, "a\0\x06", "Ct\0", "C\x09\0\0\0\0\x01\0\x01\0\0", "C\x09\0\0\0\0\0\0\x01\0\0"],
    [POST.replace("a.test", "b.test"), "g", "d\0\0\x05", "h\0\0:status=200", "i\0\0\x05", "h\0\x01x=y", GET, "c\0\x03"],
    [
      "J",
      GET,
      POST,
      "D\0\x01",
      POST,
      "C\x03\0\0\0\0\x05\0\0\0\x05",
      "J",
      "a",
      "a\x01",
      "X",
      "C\x03\0\0\0\0\0\0\0\0\x05",
    ],
  ].map((steps) => steps.join(SEPARATOR)),
  words: [
    ...Object.keys(ACTIONS).map((letter) => SEPARATOR + letter),
    ...[
      "|",
      "=",
      "\0",
      "\r\n",
      "\0\0\0\0",
      "\0\0\0\x01",
      "\x7f\xff\xff\xff",
      "\xff\xff\xff\xff",
      "\0\0\xff\xff",
      "HEAD",
      "b.test",
    ],
    ...["|content-length=1", "|expect=100-continue", "|te=trailers", "|host=b", "|transfer-encoding=chunked", "|:x=y"],
    ...["\x80\x03\0\x01\0\0\x20\0\0\0\0\x09", "\x80\x03\0\x08\0\0\0\x20", "Content-Length: 3\r\n", "101", "204", "304"],
    `${SEPARATOR}C\x06\0\0\0\0\x01`.repeat(12),
  ],
  separator: SEPARATOR,
  longest: 4000,
};
