// What streams share: a connection's writes, its windows, and the buffers that it is read into.
import { Socket } from "node:net";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import { gunzipSync } from "node:zlib";
import t from "tap";
import { elapse, TIMEOUT, timeoutsOf } from "../../../testkit/clock.js";
import { FRAME, frame, SETTING, uint32 } from "../../../testkit/http2-frames.js";
import { rawHttp2Backend } from "../../../testkit/http2-stage.js";
import { casesFrom, chunk, HTTP1_DOWNSTREAMS, HTTP2_CLEARTEXT_DOWNSTREAM, KB } from "../../../testkit/index.js";
import { eventually, lastChunk, MB, noise, runCases } from "../../../testkit/index.js";
import { listOf } from "../../../testkit/many.js";

// So that what a collection finds has been freed when it returns.
setFlagsFromString("--no-concurrent-array-buffer-sweeping");
setFlagsFromString("--expose-gc");
const gc = runInNewContext("gc");

const FIRST_WINDOW = 256 * KB;
const FULL_FRAME = Buffer.from(noise(16 * KB), "latin1");
const zeros = Buffer.alloc(2 * MB);

function bytesInBuffers() {
  gc();
  return process.memoryUsage().arrayBuffers;
}

async function connectByHttp1(t, stage) {
  const session = await HTTP1_DOWNSTREAMS[0].connect(stage.daemon);
  t.teardown(() => session.close());
  return session;
}

const writes = {
  async "responses that come in one read leave in one write"(t, stage) {
    const [backend, session] = await Promise.all([rawHttp2Backend(t, stage), stage.connect()]);
    const calls = listOf(20, () => session.send(stage));
    const streams = await Promise.all(calls.map(backend.accept));
    await session.ping();
    let reads = 0;
    session.wire.socket.on("data", () => reads++);
    streams[0].send(...streams.flatMap((stream) => [stream.head(200), stream.data("x".repeat(200), true)]));
    await Promise.all(calls.map((call) => call.response()));
    t.equal(reads, 1);
  },

  async "one-byte chunks do not each wait in a socket's queue"(t, stage) {
    const backend = await stage.backend();
    const call = (await connectByHttp1(t, stage)).send(stage);
    const peer = await backend.accept();
    await peer.readHead();
    const written = t.capture(Socket.prototype, "write", Socket.prototype.write);
    peer.write(`HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n${`${chunk("x")}`.repeat(500)}${lastChunk()}`);
    t.equal((await call.response()).body, "x".repeat(500));
    t.ok(written.calls.length < 50, `${written.calls.length} writes`);
  },
};

/** The router takes the wait for its SETTINGS to be acknowledged for the round trip. */
async function connectFromAfar(stage) {
  const session = await stage.connect();
  session.wire.pause();
  await elapse(TIMEOUT);
  session.wire.resume();
  for (let turn = 0; turn < 2; turn++) await session.ping();
  return session;
}

const windows = {
  async "a distant client's windows grow, within 8 MiB each and 16 MiB in all, and the budget comes back"(t, stage) {
    await stage.app({ handler: (request, response) => request.resume().on("end", () => response.end()) });
    const session = await connectFromAfar(stage);
    for (let round = 0; round < 2; round++) {
      const calls = listOf(3, () => session.send({ host: stage.host, method: "PUT", streaming: true }));
      for (const call of calls) await call.write(zeros.subarray(0, 400 * KB));
      await session.until(() => calls[1].window > 4 * MB || undefined, "windows to grow");
      await session.ping();
      const sizes = calls.map(({ window }) => window);
      t.ok(Math.max(...sizes) <= 8 * MB && sizes[0] + sizes[1] + sizes[2] <= 16 * MB + 3 * FIRST_WINDOW, `${sizes}`);
      for (const call of calls) await call.end().then(() => call.response());
    }
  },

  async "they do not grow while the app reads nothing"(t, stage) {
    const backend = await rawHttp2Backend(t, stage, { settings: { [SETTING.window]: 0 } });
    const session = await connectFromAfar(stage);
    const call = session.send({ host: stage.host, method: "PUT", streaming: true });
    await call.write("the start");
    await backend.accept();
    await session.ping();
    await call.write(zeros.subarray(0, call.window));
    await session.ping();
    t.equal(call.window, 0);
  },

  async "a distant app's windows grow too"(t, stage) {
    const backend = await rawHttp2Backend(t, stage, { onConnection: ({ socket }) => socket.pause() });
    const call = await stage.send();
    await eventually(() => backend.peers[0], "a connection");
    await elapse(TIMEOUT);
    backend.peers[0].socket.resume();
    const stream = await backend.accept();
    stream.send(stream.head(200), ...listOf(8, () => stream.data(FULL_FRAME)));
    await stream.until(({ window }) => window > MB);
    stream.send(stream.data("", true));
    t.equal((await call.response()).body.length, 128 * KB);
  },
};

/** As Go's server does, it reopens a connection's window only by what the app reads. It reads only `/small`. */
function lateReader(t, stage) {
  const arrived = [];
  async function onStream(stream) {
    arrived.push(stream);
    if (stream.fields.get(":path") !== "/small") return;
    const { body } = await stream.ended();
    stream.send(frame(FRAME.windowUpdate, 0, 0, uint32(body.length)));
    stream.respond(body);
  }
  const options = { settings: { [SETTING.window]: MB }, extraWindow: MB - 65_535, onStream };
  return rawHttp2Backend(t, stage, options).then(() => arrived);
}

/** Lets I/O go on until `measure` stays the same. */
async function untilStill(measure) {
  for (let before; before !== measure(); await elapse(0)) before = measure();
}

const unreadUploads = casesFrom("short POSTs pass beside unread uploads:", [1, 16], async (t, stage, count) => {
  const arrived = await lateReader(t, stage);
  const small = { method: "POST", target: "/small", length: 5 };
  const [uploader, first] = await Promise.all([stage.connect(), stage.connect()]);

  for (const isAlone of [false, true]) {
    const [early, from] = [isAlone ? null : first.send({ host: stage.host, ...small }), arrived.length];
    const uploads = listOf(count, () => uploader.send({ host: stage.host, method: "PUT", length: zeros.length }));
    await eventually(() => arrived.length === from + count + Number(!isAlone), "the heads");
    for (const upload of uploads) {
      upload.write(zeros);
      await untilStill(() => arrived.reduce((sum, { body }) => sum + body.length, 0));
    }
    t.equal((await stage.fetch({ ...small, body: "later" })).body, "later");
    early?.write("early");
    if (early) t.equal((await early.response()).body, "early");
  }
});

/** Sends until the router no longer reopens the stream's window, and leaves some of it. Returns the bytes sent. */
async function fill(stream) {
  let sent = 0;
  while (stream.window > 64 * KB) {
    for (; stream.window > 64 * KB; sent += FULL_FRAME.length) stream.send(stream.data(FULL_FRAME));
    await stream.peer.ping();
    await elapse(0);
  }
  return sent;
}

const memory = {
  async "small messages for stalled clients keep no reads in memory"(t, stage) {
    const backend = await rawHttp2Backend(t, stage);
    async function begin(session, fields) {
      const call = session.send({ host: stage.host, fields });
      const stream = await backend.accept();
      stream.send(stream.head(200, { "Content-Type": "text/plain" }), stream.data(FULL_FRAME));
      await call.head();
      return { call, stream };
    }
    const download = await begin(await stage.connect());
    const session = await stage.connect({ window: 0 });
    const stalled = [
      await begin(await connectByHttp1(t, stage)),
      await begin(session),
      await begin(session, { "Accept-Encoding": "gzip" }),
    ];
    stalled[0].call.pause();
    await fill(stalled[0].stream);
    await download.call.body.read(FULL_FRAME.length);

    const before = bytesInBuffers();
    const messages = listOf(150, (index) => `${index}`.padEnd(20, "."));
    for (const message of messages) {
      const { stream, call } = download;
      const busy = listOf(3, () => stream.data(FULL_FRAME));
      stream.send(...stalled.map((one) => one.stream.data(message)), ...busy);
      await call.body.read(3 * FULL_FRAME.length);
    }
    const kept = bytesInBuffers() - before;
    t.ok(kept < 2 * MB, `${kept} bytes are kept of 7 MB that were read`);

    stalled[0].call.resume();
    for (const { call } of stalled.slice(1)) session.write(call.windowFrame(MB));
    for (const { stream } of stalled) stream.send(stream.data("", true));
    const bodies = await Promise.all(stalled.map(({ call }) => call.body.rest()));
    bodies[2] = gunzipSync(Buffer.from(bodies[2], "latin1")).toString("latin1");
    t.ok(
      bodies.every((body) => body.endsWith(messages.join(""))),
      "and every message arrives",
    );
  },
};

runCases(t, {
  downstreams: [HTTP2_CLEARTEXT_DOWNSTREAM],
  settings: { timeouts: timeoutsOf(), gzip: { enabled: true } },
  everyDownstream: { ...writes, ...windows, ...unreadUploads, ...memory },
});
