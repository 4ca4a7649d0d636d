import t from "tap";
import { ByteQueue } from "#lib/protocols/streams/byte-queue";
import { KB, MB, Payload } from "../../../testkit/payloads.js";
import { Random } from "../../../testkit/random.js";

const source = new Payload().next(2 * MB);

t.test("a queue gives back what it was given, and never writes to what it gave", async (t) => {
  for (let seed = 0; seed < 5; seed++) {
    const random = new Random(seed);
    const [queue, given] = [new ByteQueue(), []];
    const size = () => random.between(1, random.pick([1, 20, 300, 40 * KB]));
    let [pushed, taken, isRight] = [0, 0, true];
    while (pushed < MB) {
      if (queue.length === 0 || random.oneIn(2)) {
        const read = Buffer.from(source.subarray(pushed, (pushed += size())));
        queue.push(read, 0, read.length);
        read.fill(0);
      } else {
        const piece = queue.first.subarray(queue.start, Math.min(queue.end, queue.start + size()));
        queue.skip(piece.length);
        given.push(piece);
        taken += piece.length;
      }
      isRight &&= queue.length === pushed - taken;
    }
    t.ok(isRight && Buffer.concat([...given, queue.toBuffer()]).equals(source.subarray(0, pushed)), `seed ${seed}`);
  }
});

t.test("small pieces of large reads take few blocks, and little more memory than their bytes", async (t) => {
  for (const count of [1, 10, 1000, 13_000]) {
    const queue = new ByteQueue();
    for (let at = 0; at < count; at++) queue.push(source, at, at + 20);
    const blocks = [];
    for (; queue.length > 0; queue.skip(queue.end - queue.start)) blocks.push(queue.first.buffer.byteLength);
    const memory = blocks.reduce((sum, length) => sum + length);
    t.ok(blocks.length < 30 && memory <= 2 * 20 * count + 256, `${count} pieces: ${memory} in ${blocks.length} blocks`);
  }
});
