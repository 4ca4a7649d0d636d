import assert from "node:assert/strict";
import fc from "fast-check";
import t from "tap";
import { Sender } from "ws";
import { FrameTracker } from "#lib/protocols/websocket/frame-tracker";

const frame = (opcode, payload, mask) =>
  Buffer.concat(Sender.frame(payload, { fin: true, opcode, mask, readOnly: true }));

t.test("frames are counted and the close code read, however the bytes are cut", async (t) => {
  const sizes = fc.array(fc.constantFrom(0, 1, 125, 126, 65535, 65536), { maxLength: 5 });
  const property = fc.property(sizes, fc.boolean(), fc.integer({ min: 1, max: 40 }), (lengths, mask, step) => {
    const frames = lengths.map((length) => frame(2, Buffer.alloc(length, 0x88), mask));
    const wire = Buffer.concat([
      ...frames,
      frame(9, Buffer.alloc(0), mask),
      frame(8, Buffer.from([0x0f, 0xa1, 65]), mask),
    ]);
    const tracker = new FrameTracker(true, true);
    for (let at = 0; at < wire.length; at += step) tracker.follow(wire, at, Math.min(at + step, wire.length));
    assert.deepEqual([tracker.frames, tracker.closeCode], [lengths.length + 2, 4001]);
  });
  t.doesNotThrow(() => fc.assert(property, { seed: 6455, numRuns: 200 }));
});

t.test("nothing is counted after bytes that are not a frame", async (t) => {
  const tracker = new FrameTracker(true, true);
  const wire = Buffer.concat([frame(1, Buffer.from("a")), Buffer.from("GET /"), frame(8, Buffer.alloc(0))]);
  tracker.follow(wire, 0, wire.length);
  t.same([tracker.frames, tracker.closeCode], [1, 0]);
});

t.test("a close frame counts as one with no status, and with a status of 0", async (t) => {
  for (const length of [0, 2]) {
    const [tracker, wire] = [new FrameTracker(true, true), frame(8, Buffer.alloc(length), true)];
    tracker.follow(wire, 0, wire.length);
    t.equal(tracker.closeCode, 1005);
  }
});
