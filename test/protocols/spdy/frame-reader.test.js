import { constants, createDeflate } from "node:zlib";
import fc from "fast-check";
import transport from "spdy-transport";
import t from "tap";
import { BlockInflater, storeBlock } from "#lib/protocols/spdy/compression";
import { FrameReader } from "#lib/protocols/spdy/frame-reader";
import { ProtocolError } from "#lib/protocols/spdy/protocol";
import { noise } from "../../../testkit/payloads.js";
import { Compression, control, data, FIN, plainBlock, SETTING, TYPE } from "../../../testkit/spdy-frames.js";

const LIMIT = 64 * 1024;
const compression = new Compression();
const head = plainBlock([[":path", "/"]]);
const wire = Buffer.concat([
  control(TYPE.settings, 0, 1, SETTING.window, 500),
  control(TYPE.open, 0, 1, 0, "\0\0", compression.deflate(head)),
  data(1, 0, "body"),
  control(0x77, 0, "skipped"),
  control(TYPE.headers, FIN, 1, compression.deflate(head)),
  control(TYPE.windowUpdate, 0, 1, 9),
  data(3, FIN, "end"),
  control(TYPE.reset, 0, 3, 5),
]);

function readAll(pieces) {
  const seen = [];
  const events = {
    onFrame() {},
    onData: (id, bytes, isLast) => seen.push(...[...bytes].map((byte) => `${id}:${byte}`), ...(isLast ? ["FIN"] : [])),
    onHeaderBlock: (...values) => seen.push(values),
    onInitialWindow: (size) => seen.push(size),
    onControl: ({ type, id, delta }) => seen.push([type, id, delta]),
  };
  const reader = new FrameReader(events, LIMIT);
  for (const piece of pieces) reader.read(piece);
  return seen;
}

t.test("frames are read alike wherever they are cut", async (t) => {
  const whole = readAll([wire]);
  t.same(whole, [
    500,
    [TYPE.open, 1, 0, head],
    ...["1:98", "1:111", "1:100", "1:121"],
    [TYPE.headers, 1, FIN, head],
    ["WINDOW_UPDATE", 1, 9],
    ...["3:101", "3:110", "3:100", "FIN"],
    ["RST", 3, undefined],
  ]);
  t.same(readAll([...wire].map((byte) => Buffer.of(byte))), whole);
  const cuts = [...wire.keys()].map((at) => readAll([wire.subarray(0, at), wire.subarray(at)]));
  t.same(cuts, Array(wire.length).fill(whole));
});

t.test("damaged frames raise nothing but a ProtocolError", async (t) => {
  let refused = 0;
  const damages = fc.array(fc.tuple(fc.nat(wire.length - 1), fc.nat(255)), { minLength: 1, maxLength: 3 });
  const property = fc.property(damages, (changes) => {
    const damaged = Buffer.from(wire);
    for (const [at, byte] of changes) damaged[at] = byte;
    try {
      readAll([damaged]);
    } catch (error) {
      if (!(error instanceof ProtocolError)) throw error;
      refused++;
    }
  });
  fc.assert(property, { seed: 1, numRuns: 3000 });
  t.ok(refused > 0);
});

for (const options of [{ windowBits: 11 }, { windowBits: 15, level: 9 }, { level: 0 }, { dictionary: undefined }]) {
  t.test(`a long zlib stream is inflated block by block, with ${Object.entries(options).join(" ")}`, async (t) => {
    const deflate = createDeflate({ dictionary: transport.protocol.spdy.dictionary[3], ...options });
    const inflater = new BlockInflater();
    let output = [];
    deflate.on("data", (piece) => output.push(piece));
    let intact = 0;
    for (let turn = 0; turn < 60; turn++) {
      const plain = plainBlock([["accept-encoding", noise(100 + 700 * (turn % 9), turn % 9)]]);
      deflate.write(plain);
      await new Promise((resolve) => deflate.flush(constants.Z_SYNC_FLUSH, () => setImmediate(resolve)));
      if (inflater.inflate(Buffer.concat(output), LIMIT).equals(plain)) intact++;
      output = [];
    }
    t.equal(intact, 60);
  });
}

t.test("a block may inflate to the limit, and not a byte more", async (t) => {
  const inflate = (length) => new BlockInflater().inflate(new Compression().deflate(Buffer.alloc(length)), LIMIT);
  t.equal(inflate(LIMIT).length, LIMIT);
  t.equal(inflate(LIMIT + 1), null);
});

t.test("zlib reads stored blocks, those too long for one piece included", async (t) => {
  const reader = new Compression();
  for (const [index, length] of [1, 65_535 - 13, 200_000, 0].entries()) {
    const pairs = [["a", noise(length)]];
    t.same(reader.inflate(Buffer.concat(storeBlock(plainBlock(pairs), index === 0))), pairs);
  }
});
