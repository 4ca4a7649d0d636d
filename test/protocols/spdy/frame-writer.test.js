import { constants, inflateSync } from "node:zlib";
import transport from "spdy-transport";
import t from "tap";
import { latch } from "#lib/base/waiting";
import { FrameWriter } from "#lib/protocols/spdy/frame-writer";

const SYN_REPLY = 2;
const HEADERS = 8;
const turn = () => new Promise(setImmediate);

function startWriter() {
  const sends = [];
  const failure = latch();
  const send = (bytes, done) => sends.push({ bytes, done });
  return {
    writer: new FrameWriter({ send, onSent() {}, onException: ({ message }) => failure.open(message) }),
    sends,
    failed: failure.opened,
  };
}

function* framesIn(bytes) {
  for (let at = 0; at < bytes.length;) {
    const end = at + 8 + bytes.readUIntBE(at + 5, 3);
    yield { type: bytes.readUInt16BE(at + 2), id: bytes.readUInt32BE(at + 8), block: bytes.subarray(at + 12, end) };
    at = end;
  }
}

t.test("each frame has the bytes that the protocol gives it", async (t) => {
  const frames = [
    [(writer) => writer.settings(100, 65536), "80030004 00000014 00000002 01000004 00000064 01000007 00010000"],
    [(writer) => writer.reset(2 ** 31 - 1, "STREAM_CLOSED"), "80030003 00000008 7fffffff 00000009"],
    [(writer) => writer.ping(Buffer.from("fffffff1", "hex")), "80030006 00000004 fffffff1"],
    [(writer) => writer.goAway(5, "INTERNAL_ERROR"), "80030007 00000008 00000005 00000002"],
    [(writer) => writer.windowUpdate(0, 2 ** 31 - 1), "80030009 00000008 00000000 7fffffff"],
    [(writer) => writer.data(3, Buffer.from("ab")), "00000003 00000002 6162"],
    [(writer) => writer.end(3), "00000003 01000000"],
  ];
  // The framer keeps the SETTINGS that it has made, for every connection.
  for (const [write, expected] of [...frames, frames[0]]) {
    const { writer } = startWriter();
    write(writer);
    t.equal(writer.close().toString("hex"), expected.replaceAll(" ", ""));
  }
});

t.test("header blocks come out whole, at every edge of the framer's buffers and of a stored block", async (t) => {
  const lengths = [...Array(200).keys(), 65_534, 65_535, 65_536, 2 * 65_535, 2 ** 20];
  const blocks = lengths.map((length) => Buffer.alloc(length, `${length},`));
  const heads = blocks.map((_, index) => ({ type: index % 2 ? HEADERS : SYN_REPLY, id: 2 * index + 1 }));
  const { writer } = startWriter();
  heads.forEach(({ type, id }, index) => writer[type === HEADERS ? "headers" : "reply"](id, blocks[index]));
  const frames = [...framesIn(writer.close())];
  t.same(
    frames.map(({ type, id }) => ({ type, id })),
    heads,
  );
  const options = { dictionary: transport.protocol.spdy.dictionary[3], finishFlush: constants.Z_SYNC_FLUSH };
  t.ok(inflateSync(Buffer.concat(frames.map(({ block }) => block)), options).equals(Buffer.concat(blocks)));
});

t.test("frames wait, and are counted, until the last send is done", async (t) => {
  const { writer, sends } = startWriter();
  writer.end(1);
  await turn();
  writer.end(3);
  writer.end(5);
  await turn();
  t.same([sends.length, writer.backlog], [1, 16]);
  sends[0].done();
  t.same([sends[1].bytes.toString("hex"), writer.backlog], ["00000003010000000000000501000000", 0]);
});

t.test("a head that no frame can hold is not sent, and no FIN follows it", async (t) => {
  const { writer, failed } = startWriter();
  writer.reply(1, Buffer.alloc(2 ** 24));
  writer.end(1);
  t.equal(writer.close().length, 0);
  t.match(await failed, /out of range/);
});
