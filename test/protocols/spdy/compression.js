import { constants, createDeflate } from "node:zlib";
import transport from "spdy-transport";
import t from "tap";
import { BlockInflater, storeBlock } from "#lib/protocols/spdy/compression";
import { noise } from "../../../testkit/payloads.js";
import { Compression, plainBlock } from "../../../testkit/spdy-frames.js";

const LIMIT = 64 * 1024;

const inflate = (block, inflater = new BlockInflater()) => inflater.inflate(block, 0, block.length, LIMIT);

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
      if (inflate(Buffer.concat(output), inflater).equals(plain)) intact++;
      output = [];
    }
    t.equal(intact, 60);
  });
}

t.test("a block may inflate to the limit, and not a byte more", async (t) => {
  const blockOf = (length) => new Compression().deflate(Buffer.alloc(length));
  t.equal(inflate(blockOf(LIMIT)).length, LIMIT);
  t.equal(inflate(blockOf(LIMIT + 1)), null);
});

t.test("zlib reads stored blocks, those too long for one piece included", async (t) => {
  const reader = new Compression();
  for (const [index, length] of [1, 65_535 - 13, 200_000, 0].entries()) {
    const pairs = [["a", noise(length)]];
    t.same(reader.inflate(storeBlock(plainBlock(pairs), index === 0)), pairs);
  }
});
