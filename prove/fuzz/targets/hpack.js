// An input is a script of field blocks that come to the router, and of fields that it sends.
import assert from "node:assert/strict";
import hpack from "hpack.js";
import { Role } from "#lib/protocols/http/decoded-field";
import { HpackDecoder } from "#lib/protocols/http2/hpack-decoder";
import { HpackEncoder, longestBlock } from "#lib/protocols/http2/hpack-encoder";
import { Http2ServerSession } from "#lib/protocols/http2/server-session";
import { ConnectionError, ErrorCode } from "#lib/protocols/streams/errors";
import { FLAG, FRAME, frame, hpackInteger, PREFACE, settingsFrame } from "../../../testkit/http2-frames.js";
import { cut, diceOf } from "./cutting.js";
import { trim } from "./http-model.js";
import { ReferenceDecoder } from "./reference-decoder.js";
import { byteAt, bytesOf, pairsOf, SEPARATOR, stepsOf } from "./script.js";

const LIMITS = { streams: 1, controlFrames: 1e6, requestHead: 1e6, requestFields: 1e6 };
const SECRETS = /^(authorization|proxy-authorization|cookie|set-cookie)$/;

const pairOf = ({ name, text }) => [name.text, name.role === Role.Plain ? text.slice(name.text.length + 2, -2) : text];

/** Keeps the fields of the latest block, and opens no stream. */
class BlockSession extends Http2ServerSession {
  newSection() {
    this.pairs = [];
    return { add: (field) => this.pairs.push(pairOf(field)) };
  }

  onSection() {}
}

/** @returns {string[][] | null} null for a block that is refused */
function unlessInvalid(decode) {
  try {
    return decode();
  } catch (error) {
    if (error instanceof ConnectionError && error.code === ErrorCode.COMPRESSION_ERROR) return null;
    throw error;
  }
}

function decodeWhole(decoder, block) {
  const pairs = [];
  // What lies around a block must not be read as part of it.
  const bytes = Buffer.concat([Buffer.of(0xff), block, Buffer.of(0x01, 0x82)]);
  decoder.decode(bytes, 1, 1 + block.length, { add: (field) => pairs.push(pairOf(field)) });
  return pairs;
}

/** One connection's blocks to the router: whole, cut into frames and reads, and through `hpack.js`. */
class Inbound {
  #decoder = new HpackDecoder();
  #session = new BlockSession({ onFlushDue() {} }, LIMITS, false);
  #reference = new ReferenceDecoder();
  #hasFailed = false;

  constructor(random) {
    this.random = random;
    this.#read([PREFACE + settingsFrame().latin1Slice()]);
  }

  /** @returns {string[][] | null} */
  decode(block) {
    if (this.#hasFailed) return null;
    const expected = this.#expect(block);
    this.#hasFailed = expected === null;
    const whole = unlessInvalid(() => decodeWhole(this.#decoder, block));
    assert.deepEqual(whole, expected);
    const inPieces = unlessInvalid(() => this.#read(cut(this.#framesOf(block), this.random)));
    assert.deepEqual(inPieces, expected);
    return expected;
  }

  #expect(block) {
    try {
      return this.#reference.decode(block);
    } catch {
      return null;
    }
  }

  #framesOf(block) {
    const pieces = cut(block.latin1Slice(), this.random);
    if (pieces.length === 0 || this.random.oneIn(4)) pieces.push("");
    const flagsOf = (at) => (at === pieces.length - 1 ? FLAG.endHeaders : 0);
    const frames = pieces.map((piece, at) =>
      frame(at === 0 ? FRAME.headers : FRAME.continuation, flagsOf(at), 1, piece),
    );
    return Buffer.concat(frames).latin1Slice();
  }

  #read(pieces) {
    for (const bytes of pieces.map(bytesOf)) {
      this.#session.read(bytes, 0, bytes.length);
      bytes.fill("!");
    }
    return this.#session.pairs;
  }
}

/** One connection's blocks from the router, which both decoders must read back. */
class Outbound {
  #decoder = new HpackDecoder();
  #reference = new ReferenceDecoder();

  constructor(remembers) {
    this.remembers = remembers;
    this.encoder = new HpackEncoder(remembers);
  }

  limitTable(size) {
    this.encoder.limitTable(size);
    this.#reference.limitTable(size);
  }

  /** The encoder is only ever given lines that a parser has passed. */
  encode(given) {
    const pairs = given
      .map(([name, value]) => [
        name.replace(/(?!^:)[^!#$%&'*+.^_`|~0-9a-z-]/gi, ""),
        value.replace(/[^\t -~\x80-\xff]/g, ""),
      ])
      .filter(([name]) => /[^:]/.test(name));
    const lines = pairs.map(([name, value]) => `${name}:${value}\r\n`).join("");
    const target = Buffer.alloc(1 + longestBlock(lines.length));
    const end = this.encoder.encode(lines, target, 1);
    assert.ok(end <= target.length, "a block is longer than the room that is made for it");
    const block = target.subarray(1, end);
    const expected = pairs.map(([name, value]) => [name.toLowerCase(), trim(value)]);
    assert.deepEqual(this.#reference.decode(block), expected);
    assert.deepEqual(decodeWhole(this.#decoder, block), expected);
    const remembered = this.#decoder.entries.map(({ name }) => name.text);
    assert.ok(!remembered.some((name) => !this.remembers || SECRETS.test(name)), "a secret is in the table");
  }
}

function huffmanString(text) {
  const encoder = hpack.encoder.create();
  encoder.encodeStr([...bytesOf(text)], true);
  return Buffer.concat(encoder.render());
}

/** @type {Record<string, (both: {inbound: Inbound, outbound: Outbound}, step: string) => void>} */
const ACTIONS = {
  // To the router: any bytes; any bytes as a Huffman string; fields in Huffman's code, for the table.
  B: ({ inbound }, step) => inbound.decode(bytesOf(step)),
  h: ({ inbound }, step) =>
    inbound.decode(Buffer.concat([Buffer.of(0x41), hpackInteger(step.length, 7, 0x80), bytesOf(step)])),
  H({ inbound }, step) {
    const pairs = pairsOf(step);
    const block = Buffer.concat(pairs.flatMap((pair) => [Buffer.of(0x40), ...pair.map(huffmanString)]));
    assert.deepEqual(inbound.decode(block) ?? pairs, pairs);
  },
  // From the router: fields, and its peer's limit on the table.
  E: ({ outbound }, step) => outbound.encode(pairsOf(step)),
  L: ({ outbound }, step) => outbound.limitTable(byteAt(step, 0) * 20),
};

const EVERY_BYTE = String.fromCharCode(...Array(256).keys());
const RESPONSE = "E:status=200|Content-Type= text/html |x-a=b|Set-Cookie=c|date=d|accept-encoding=gzip, deflate";

/** @type {import("../parts.js").Target} */
export const target = {
  run(input) {
    const random = diceOf(input);
    const both = { inbound: new Inbound(random), outbound: new Outbound(!random.oneIn(4)) };
    for (const [letter, step] of stepsOf(input, ACTIONS)) ACTIONS[letter](both, step);
  },
  seeds: [
    ["B\x3f\xe1\x1f\x82\x87\x84\x41\x06a.test\x10\x01x\x01y\x0f\x2b\x01z", "B\xbe\x7e\x01a\xbf", "B\x20\x82"],
    ["Hcookie=a; b|x-name=Some Value", "B\xbe\xbf", "h\x1c\x64", "h\xff\xff\xff\xff"],
    [`Hx=${EVERY_BYTE}`, "B\x3f\x20\x40\x01a\x01b\x40\x01c\x01d\xbe", "B\xbf"],
    [`Hx=${"a".repeat(2100)}`, "B\x7e\x00\xbe\xbf", `Hy=${"b".repeat(2100)}`, "B\xbf\xc0"],
    // Two entries in a table that just holds them, and in one that is a byte short.
    ...["\x25", "\x24"].map((size) => [`B\x3f${size}\x40\x01a\x01b\x40\x01c\x01d\xbe`, "B\xbf"]),
    [RESPONSE, RESPONSE, "L\x05", RESPONSE, "L\0", "L\xff", RESPONSE],
    ["E:method=GET|:path=/|:authority=a.test|authorization=b|a=", `E${"n".repeat(130)}=${"v".repeat(4200)}`],
  ].map((steps) => steps.join(SEPARATOR)),
  words: [
    ...Object.keys(ACTIONS).map((letter) => SEPARATOR + letter),
    ...[
      "|",
      "=",
      "\x3f\xe1\x1f",
      "\x3f\xe2\x1f",
      "\xff\x80\x80\x80\x00",
      "\x7f\xff\xff\xff\x7f",
      "\xbe",
      "\xff\xff\xff\xfc",
    ],
    ...hpack["static-table"].table.map(({ name, value }) => `|${name}=${value}`),
  ],
  separator: SEPARATOR,
  longest: 6000,
};
