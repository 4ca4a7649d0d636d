import fc from "fast-check";
import hpack from "hpack.js";
import t from "tap";
import { FieldCounter } from "#lib/protocols/http2/field-counter";
import { FrameWatcher } from "#lib/protocols/http2/frame-watcher";
import { GoAwayFinder } from "#lib/protocols/http2/goaway-finder";
import { FLAG, FRAME, frame, hpackInteger, hpackString, PREFACE, uint32 } from "../../../testkit/http2-frames.js";

const bytes = (maxLength) => fc.uint8Array({ maxLength, size: "max" }).map(Buffer.from);
const cuts = fc.oneof(fc.array(fc.nat(), { maxLength: 12 }), fc.constant("everywhere"));

function holds(name, ...parts) {
  const check = parts.pop();
  t.test(name, async (t) => {
    const property = fc.property(...parts, (...values) => {
      const [found, wanted] = check(...values);
      return JSON.stringify(found) === JSON.stringify(wanted);
    });
    t.doesNotThrow(() => fc.assert(property, { seed: 9113, numRuns: 300 }));
  });
}

function cutUp(whole, where) {
  const points = where === "everywhere" ? [...whole.keys()] : where.map((at) => at % (whole.length + 1));
  const edges = [0, ...points.sort((a, b) => a - b), whole.length];
  return edges.slice(1).map((end, index) => whole.subarray(edges[index], end));
}

// Integers and lengths on both sides of where HPACK needs another byte.
const index = fc.oneof(fc.integer({ min: 1, max: 300 }), fc.constantFrom(14, 15, 31, 62, 63, 126, 127, 143, 70_000));
const text = fc
  .tuple(fc.constantFrom(0, 1, 9, 126, 127, 128, 255, 256), fc.nat(255), fc.boolean())
  .map(([length, byte, isHuffman]) => {
    const string = hpackString(Buffer.alloc(length, byte));
    if (isHuffman) string[0] |= 0x80;
    return string;
  });
const literalKind = fc.constantFrom([6, 0x40], [4, 0x00], [4, 0x10]);

/** Each representation of RFC 7541 §6, as how many fields it is and its bytes. */
const representation = fc.oneof(
  index.map((at) => [1, hpackInteger(at, 7, 0x80)]),
  index.map((size) => [0, hpackInteger(size, 5, 0x20)]),
  fc.tuple(literalKind, index, text).map(([kind, at, value]) => [1, hpackInteger(at, ...kind), value]),
  fc.tuple(literalKind, text, text).map(([kind, name, value]) => [1, hpackInteger(0, ...kind), name, value]),
);
const block = fc.array(representation, { maxLength: 8 }).map((all) => ({
  count: all.reduce((sum, [fields]) => sum + fields, 0),
  encoded: Buffer.concat(all.flatMap(([, ...parts]) => parts)),
}));

const id = fc.integer({ min: 1, max: 2 ** 31 - 1 });

/** Each of these is some frames, and the events that they must cause. */
const head = fc
  .tuple(id, block, fc.array(fc.nat(), { maxLength: 3 }), fc.option(bytes(20)), fc.boolean(), fc.boolean())
  .map(([stream, { count, encoded }, where, padding, hasPriority, ends]) => {
    const [first, ...rest] = cutUp(encoded, where);
    const before = [...(padding ? [padding.length] : []), ...(hasPriority ? [0x80, 0, 0, 1, 0x82] : [])];
    const flags = (padding ? FLAG.padded : 0) | (hasPriority ? FLAG.priority : 0) | (ends ? FLAG.endStream : 0);
    const frames = [
      frame(FRAME.headers, flags, stream, Buffer.concat([Buffer.from(before), first, padding ?? Buffer.alloc(0)])),
      // Flags that mean something on HEADERS mean nothing here.
      ...rest.map((fragment) => frame(FRAME.continuation, 0xff ^ FLAG.endHeaders, stream, fragment)),
    ];
    frames.at(-1)[4] |= FLAG.endHeaders;
    const events = frames.map((one) => ["frame", one[3], stream, one.length - 9]);
    return { frames, events: [...events, ["block", stream, count], ...(ends ? [["end", stream]] : [])] };
  });
const other = fc
  .tuple(fc.constantFrom(0, 0, 2, 3, 4, 6, 8, 0xee), fc.nat(255), id, fc.boolean(), bytes(30))
  .map(([type, flags, stream, isReservedSet, payload]) => ({
    frames: [frame(type, flags, stream + (isReservedSet ? 2 ** 31 : 0), payload)],
    events: [["frame", type, stream, payload.length], ...(type === FRAME.data && flags & 1 ? [["end", stream]] : [])],
  }));
const traffic = fc.array(fc.oneof(head, other), { maxLength: 8 });

function countIn(encoded, where) {
  const counter = new FieldCounter();
  for (const piece of cutUp(encoded, where)) counter.follow(piece, 0, piece.length);
  return counter.count;
}

function watch(pieces, stopAt = Infinity) {
  const events = [];
  let frames = 0;
  const watcher = new FrameWatcher(
    {
      onFrame: (...values) => events.push(["frame", ...values]) && frames++ < stopAt,
      onFieldBlock: (...values) => events.push(["block", ...values]),
      onStreamEnd: (stream) => events.push(["end", stream]),
    },
    PREFACE.length,
  );
  return { events, allowed: pieces.reduce((sum, piece) => sum + watcher.follow(piece), 0) };
}

const onWire = (frames) => Buffer.concat([Buffer.from(PREFACE), ...frames]);

holds("a block's fields are counted however it is cut", block, cuts, ({ count, encoded }, where) => [
  countIn(encoded, where),
  count,
]);

const field = fc.record({ name: fc.constantFrom("a", "cookie", "x-long"), value: fc.string({ size: "+1" }) });
holds("and so are those of another encoder", fc.array(field, { minLength: 1 }), cuts, (fields, where) => {
  const encoder = hpack.compressor.create({ table: { size: 4096 } });
  encoder.write(fields);
  return [countIn(encoder.read(), where), fields.length];
});

holds("frames cause the same events however they are cut", traffic, cuts, (all, where) => {
  const whole = onWire(all.flatMap(({ frames }) => frames));
  return [watch(cutUp(whole, where)), { events: all.flatMap(({ events }) => events), allowed: whole.length }];
});

holds("a watcher that is told to stop allows only the frames before", traffic, fc.nat(10), (all, stopAt) => {
  const frames = all.flatMap(({ frames }) => frames);
  return [watch([onWire(frames)], stopAt).allowed, onWire(frames.slice(0, stopAt)).length];
});

holds("the bytes of an unfinished block are known at every point", head, fc.nat(), ({ frames }, where) => {
  const whole = Buffer.concat(frames);
  const cut = 9 + (where % (whole.length - 8));
  const watcher = new FrameWatcher({ onFrame: () => true, onFieldBlock() {}, onStreamEnd() {} }, 0);
  watcher.follow(whole.subarray(0, cut));
  return [watcher.unfinishedBytes, cut === whole.length ? 0 : cut];
});

const nonsense = fc.tuple(fc.constantFrom(0, 1, 9), fc.nat(255), id, bytes(40)).map((parts) => frame(...parts));
holds("frames that are not valid are followed alike however they are cut", fc.array(nonsense), cuts, (all, where) => [
  watch(cutUp(onWire(all), where)),
  watch([onWire(all)]),
]);

const goAway = (code, debug) => frame(FRAME.goAway, 0, 0, Buffer.concat([uint32(1), uint32(code), debug]));
const output = fc.oneof(
  fc.tuple(fc.nat(13), bytes(10)).map(([code, debug]) => ({ frames: [goAway(code, debug)], code })),
  fc.constant({ frames: [frame(FRAME.data, 0, 1, goAway(1, Buffer.alloc(0)))] }),
  other,
);
holds("each GOAWAY is found, and none inside a body", fc.array(output), cuts, (all, where) => {
  const codes = [];
  const finder = new GoAwayFinder((code) => codes.push(code), PREFACE.length);
  for (const piece of cutUp(onWire(all.flatMap(({ frames }) => frames)), where)) finder.follow(piece);
  return [codes, all.flatMap(({ code }) => code ?? [])];
});
