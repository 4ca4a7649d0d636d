import t from "tap";
import { ConnectionError, ErrorCode } from "#lib/protocols/streams/errors";
import { Engine, everyCut } from "../../../testkit/engine.js";
import { Random } from "../../../testkit/random.js";
import { Compression, control, data, FIN, frameReader, plainBlock } from "../../../testkit/spdy-frames.js";
import { RESET, SETTING, TYPE } from "../../../testkit/spdy-frames.js";

const compression = new Compression();
const block = (fields) => compression.deflate(plainBlock(Object.entries(fields)));
const head = { ":method": "PUT", ":path": "/", ":version": "HTTP/1.1", ":host": "a.test", ":scheme": "https" };
const wire = Buffer.concat([
  control(TYPE.settings, 0, 1, SETTING.window, 500),
  control(TYPE.open, 0, 1, 0, "\0\0", block({ ...head, a: "1\x002" })),
  data(1, 0, "body"),
  control(0x77, 0, "skipped"),
  control(TYPE.open, 0, 3, 0, "\0\0", block({ ...head, ":path": "/3" })),
  control(TYPE.headers, FIN, 1, block({ sum: "4" })),
  control(TYPE.windowUpdate, 0, 1, 9),
  data(3, 0),
  data(3, FIN, "end"),
  control(TYPE.ping, 0, 7),
  control(TYPE.reset, 0, 3, RESET.cancel),
]);

function readAll(pieces) {
  const engine = new Engine("spdy");
  engine.flush();
  engine.read(...pieces);
  const streams = engine.streams.map(({ sections, body, hasEnded, resetCode, stream }) => {
    const fields = sections.map(({ path, fields }) => `${path} ${fields.join(" ")}`);
    return [fields, body, hasEnded, resetCode, stream.sendWindow];
  });
  return { streams, answer: Buffer.concat(engine.flush()).toString("hex") };
}

t.test("frames are read alike wherever they are cut", async (t) => {
  const whole = readAll([wire]);
  t.strictSame(whole, {
    streams: [
      [["/ a,1 a,2 host,a.test", " sum,4"], "body", true, null, 509],
      [["/3 host,a.test"], "end", true, ErrorCode.CANCEL, 500],
    ],
    answer: control(TYPE.ping, 0, 7).toString("hex"),
  });
  t.strictSame([...new Set(everyCut(wire).map((pieces) => JSON.stringify(readAll(pieces))))], [JSON.stringify(whole)]);
});

t.test("damaged frames raise nothing but a ConnectionError", async (t) => {
  const random = new Random("damage");
  let refused = 0;
  for (let turn = 0; turn < 1000; turn++) {
    const damaged = Buffer.from(wire);
    for (let left = random.between(1, 3); left > 0; left--) damaged[random.below(wire.length)] = random.below(256);
    try {
      readAll([damaged]);
    } catch (error) {
      if (!(error instanceof ConnectionError)) throw error;
      refused++;
    }
  }
  t.ok(refused > 0);
});

t.test("a block spends the allowance by the work that it expands to", async (t) => {
  const accepted = (fields, count) => {
    const [engine, sender] = [new Engine("spdy", { limits: { streams: 30, controlFrames: 50 } }), new Compression()];
    const plain = plainBlock(Object.entries({ ...head, ...fields }));
    try {
      for (let id = 1; id < 2 * count; id += 2)
        engine.read(control(TYPE.open, 0, id, 0, "\0\0", sender.deflate(plain)));
    } catch (error) {
      t.equal(error.message, "limits.control_frames");
    }
    return engine.streams.length;
  };
  t.equal(accepted({ cookie: "a".repeat(12_000) }, 30), 30, "long cookies cost no more than short ones");
  t.equal(accepted({ a: "a".repeat(60_000) }, 30), 20);
  t.equal(accepted({ cookie: Array(4000).fill("a").join("\0") }, 30), 2);
});

t.test("each frame has the bytes that the protocol gives it", async (t) => {
  const engine = new Engine("spdy");
  const { session } = engine;
  const assertSent = (bytes) => t.equal(Buffer.concat(engine.flush()).toString("hex"), bytes.replaceAll(" ", ""));
  assertSent("80030004 00000014 00000002 00000004 00000080 00000007 00040000 80030009 00000008 00000000 1fff0000");
  session.sendReset(2 ** 31 - 1, ErrorCode.STREAM_CLOSED);
  assertSent("80030003 00000008 7fffffff 00000009");
  session.sendData(3, Buffer.from("ab"), 0, 2);
  assertSent("00000003 00000002 6162");
  session.sendEnd(3, "");
  assertSent("00000003 01000000");
  session.sendGoAway(ErrorCode.INTERNAL_ERROR, "");
  assertSent("80030007 00000008 00000000 00000002");
});

t.test("heads come out whole, at the edges of the output's buffers and of a stored block", async (t) => {
  const engine = new Engine("spdy");
  engine.flush();
  const values = [0, 1, 96, 65_460, 65_535, 140_000].map((length) => "v".repeat(length));
  for (const value of values) engine.session.sendHead(1, 200, "OK", `A: ${value}\r\n`, -1);
  const [reader, found] = [new Compression(), []];
  frameReader(({ payload }) => found.push(new Map(reader.inflate(payload)).get("a")))(Buffer.concat(engine.flush()));
  t.ok(found.join() === values.join());
});
