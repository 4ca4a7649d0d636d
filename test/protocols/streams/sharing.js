// How the streams of one connection share its writes and its window.
import t from "tap";
import { Engine, everyCut, UPLOAD } from "../../../testkit/engine.js";
import { fieldBlock, FLAG, FRAME, frame, frameReader, headFrames } from "../../../testkit/http2-frames.js";
import { PREFACE, SETTING, settingsFrame, uint32 } from "../../../testkit/http2-frames.js";
import { KB, MB } from "../../../testkit/payloads.js";

const BLOCK = fieldBlock(Object.entries(UPLOAD).map(([name, value]) => [`:${name}`, value]));
const zeros = Buffer.alloc(MB);
const widen = (id, increment) => frame(FRAME.windowUpdate, 0, id, uint32(increment));
const ping = frame(FRAME.ping, 0, 0, "8 bytes.");

function framesOf(pieces) {
  const frames = [];
  frameReader((type, flags, id, { length }) => frames.push({ type, flags, id, length }))(Buffer.concat(pieces));
  return frames;
}

function serverWith(count) {
  const server = new Engine("server");
  server.read(Buffer.from(PREFACE), settingsFrame({ [SETTING.window]: MB }));
  for (let index = 0; index < count; index++) server.read(headFrames(2 * index + 1, BLOCK, true));
  server.flush();
  return server;
}

/** Its app has Go's windows, and reopens none. */
function clientOfLateReader() {
  const client = new Engine("client");
  client.read(settingsFrame({ [SETTING.window]: MB }), widen(0, MB - 65_535));
  client.flush();
  return client;
}

t.test("frames are read alike wherever they are cut", async (t) => {
  const block = BLOCK.toString("latin1");
  const wire = Buffer.concat([
    Buffer.from(PREFACE),
    settingsFrame({ [SETTING.window]: 500 }),
    frame(FRAME.headers, FLAG.padded | FLAG.priority, 1, `\x02\0\0\0\0\x10${block.slice(0, 7)}\0\0`),
    frame(FRAME.continuation, 0, 1),
    frame(FRAME.continuation, FLAG.endHeaders, 1, block.slice(7)),
    frame(0xee, 0xff, 1, "skipped"),
    frame(FRAME.data, FLAG.padded, 1, "\x03one \0\0\0"),
    frame(FRAME.data, 0, 1, "two"),
    widen(1, 9),
    headFrames(1, fieldBlock([["sum", "3"]]), true),
    ping,
  ]);
  const outcomes = everyCut(wire).map((pieces) => {
    const server = new Engine("server");
    server.flush();
    server.read(...pieces);
    const [{ sections, body, hasEnded, stream }] = server.streams;
    const answers = framesOf(server.flush()).map(({ type }) => type);
    return [sections.map(({ fields }) => fields), body, hasEnded, stream.sendWindow, answers].join("|");
  });
  t.strictSame([...new Set(outcomes)], [`host,a.test,sum,3|one two|true|509|${[FRAME.settings, FRAME.ping]}`]);
});

t.test("one turn's responses leave together, in two frames each", async (t) => {
  const server = serverWith(50);
  const asked = server.flushesAsked;
  for (const response of server.streams) {
    server.session.sendHead(response.stream.id, 200, "OK", "Content-Type: text/plain\r\n", 5);
    response.write(Buffer.from("hello"));
    response.stream.end("");
  }
  const pieces = server.flush();
  t.equal(server.flushesAsked - asked, 1);
  t.ok(pieces.length <= 2, "in one piece, or two where a buffer ends");
  t.equal(framesOf(pieces).length, 100);
});

t.test("streams that wait for the connection's window take turns", async (t) => {
  const server = serverWith(3);
  for (const response of server.streams) response.write(zeros.subarray(0, 200 * KB));
  server.flush();
  server.read(widen(0, 6 * 16 * KB));
  t.strictSame(
    framesOf(server.flush()).map(({ id }) => id),
    [1, 3, 5, 1, 3, 5],
  );
});

t.test("unread uploads leave room for a short body that began before them", async (t) => {
  for (const count of [1, 2, 4, 16, 127]) {
    const client = clientOfLateReader();
    const post = client.request();
    for (const upload of Array.from({ length: count }, () => client.request()))
      upload.write(zeros.subarray(0, 700 * KB));
    client.flush();
    post.write(Buffer.from("hello"));
    const sent = framesOf(client.flush()).filter(({ id }) => id === post.stream.id);
    t.match(sent, [{ length: 5 }], `${count} of them`);
    t.ok(client.session.isCongested, "and later bodies are sent elsewhere");
  }
});

t.test("and for one that waited with them for a new connection", async (t) => {
  const client = new Engine("client");
  client.read(settingsFrame());
  client.request().write(zeros);
  const post = client.request();
  post.write(Buffer.from("hello"));
  t.notOk(post.stream.hasUnsent);
});

t.test("an app may open both windows for each byte of an upload, and no more often", async (t) => {
  const client = clientOfLateReader();
  const upload = client.request();
  upload.write(zeros.subarray(0, 2000));
  const updates = Buffer.concat(Array(2000).fill(Buffer.concat([widen(0, 1), widen(upload.stream.id, 1)])));
  t.doesNotThrow(() => client.read(updates));
  t.throws(() => client.read(updates), { message: "limits.control_frames" });
});

t.test("uploads go on to an app that asks for much, and reopens its windows only near their end", async (t) => {
  // Cowboy's way.
  const [asked, reopensAt] = [MB, 160 * KB];
  const client = new Engine("client");
  client.read(settingsFrame());
  client.flush();
  const uploads = [client.request(), client.request()];
  const windows = new Map([0, 1, 3].map((id) => [id, 65_535]));
  for (const upload of uploads) for (let left = 3; left > 0; left--) upload.write(zeros);
  for (let frames; (frames = framesOf(client.flush())).length > 0;) {
    for (const { id, length } of frames.filter(({ type }) => type === FRAME.data)) {
      for (const key of [0, id]) windows.set(key, windows.get(key) - length);
    }
    for (const [id, window] of windows) {
      if (window > reopensAt) continue;
      windows.set(id, asked + 65_535);
      client.read(widen(id, windows.get(id) - window));
    }
  }
  t.strictSame(
    uploads.map(({ stream }) => stream.hasUnsent),
    [false, false],
  );
});

t.test("an upload that is alone has the whole window", async (t) => {
  const client = clientOfLateReader();
  const upload = client.request();
  upload.write(zeros);
  t.notOk(upload.stream.hasUnsent);
});

t.test("an app that reads nothing cannot pay for pings with its response", async (t) => {
  const client = clientOfLateReader();
  const { stream } = client.request();
  const pings = Buffer.concat(
    Array(3000)
      .fill([frame(FRAME.data, 0, stream.id, "x"), ping])
      .flat(),
  );
  t.doesNotThrow(() => client.read(pings), "one that reads may");
  client.session.setLinkBlocked(true);
  t.throws(() => client.read(pings), { message: "limits.control_frames" });
});
