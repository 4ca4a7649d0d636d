// A flood ends its own connection or stream, and no other.
import { constants } from "node:http2";
import t from "tap";
import { assertServes, blockFor, NOWHERE } from "../../../testkit/http2-cases.js";
import { fieldBlock, FLAG, FRAME, frame, headFrames, hpackString } from "../../../testkit/http2-frames.js";
import { settingsFrame, uint32 } from "../../../testkit/http2-frames.js";
import { begin, http2App, echo } from "../../../testkit/http2-stage.js";
import { casesFrom, HTTP2_CLEARTEXT_DOWNSTREAM, KB, runCases } from "../../../testkit/index.js";
import { listOf } from "../../../testkit/many.js";

const { NGHTTP2_ENHANCE_YOUR_CALM: CALM, NGHTTP2_CANCEL: CANCEL } = constants;
const LIMITS = { streams: 10, control_frames: 40, request_head: 4000, response_head: "1MiB" };
/** Far more than the allowance can regain while they are read. */
const TURNS = 200;

const ping = frame(FRAME.ping, 0, 0, "8 bytes.");
const widen = (id, increment) => frame(FRAME.windowUpdate, 0, id, uint32(increment));

/** A new stream's head, and the frames that `rest` makes for it. */
const opening =
  (request, ends, rest = () => []) =>
  (session, _turn, host) => {
    const { id } = session.newCall();
    return [headFrames(id, blockFor(session, { host, method: "POST", ...request }), ends), ...rest(id)];
  };

/** A head that has one field, and then refers to it with each of many bytes. */
const expanding = (name, value) => (session, _turn, host) => {
  const field = [Buffer.of(0x40), hpackString(name), hpackString(value)];
  const block = Buffer.concat([blockFor(session, { host }), ...field, Buffer.alloc(2000, 0xbe)]);
  return [headFrames(session.newCall().id, block, true)];
};

/** Each gives the frames of one turn. Stream 1 is an open upload. */
const FROM_CLIENT = {
  RST_STREAM: opening({}, true, (id) => [frame(FRAME.reset, 0, id, uint32(CANCEL))]),
  "resets provoked by a WINDOW_UPDATE of 0": opening({}, true, (id) => [widen(id, 0)]),
  "resets provoked by a window that overflows": opening({}, true, (id) => [widen(id, 2 ** 31 - 1)]),
  "resets provoked by DATA after the end": opening({}, true, (id) => [frame(FRAME.data, 0, id, "some data")]),
  "resets provoked by a head after the end": opening({}, true, (id) => [headFrames(id, fieldBlock([]), true)]),
  "resets provoked by a body past its length": opening({ fields: { "content-length": 1 } }, false, (id) => [
    frame(FRAME.data, 0, id, "some data"),
  ]),
  "resets provoked by bad trailers": opening({}, false, (id) => [headFrames(id, fieldBlock([[":path", "/"]]), true)]),
  "malformed heads with bodies": opening({ fields: { a: "\0" } }, false, (id) => [
    frame(FRAME.data, 0, id, "x".repeat(2 * KB)),
  ]),
  "heads that are answered with 400": opening({ target: "no-slash" }, true),
  "one-byte references to a long field": expanding("a", "v".repeat(1000)),
  "cookie pieces": expanding("cookie", "a=1"),
  CONTINUATION: (_session, turn) => [frame(turn === 0 ? FRAME.headers : FRAME.continuation, 0, 3)],
  PING: () => [ping],
  "PING between short DATA": () => [ping, frame(FRAME.data, 0, 1, "some data")],
  SETTINGS: () => [settingsFrame()],
  PRIORITY: () => [frame(FRAME.priority, 0, 1, "\0\0\0\0\x10")],
  WINDOW_UPDATE: () => [widen(0, 1)],
  "empty DATA": () => [frame(FRAME.data, 0, 1)],
  "one-byte DATA": () => [frame(FRAME.data, 0, 1, "x")],
  "DATA that is all padding": () => [frame(FRAME.data, FLAG.padded, 1, "\xff".padEnd(256, "\0"))],
  "an unknown type": () => [frame(0xee, 0, 0)],
};

const FROM_BACKEND = {
  PING: () => ping,
  SETTINGS: () => settingsFrame(),
  CONTINUATION: ({ id }, turn) => frame(turn === 0 ? FRAME.headers : FRAME.continuation, 0, id),
  WINDOW_UPDATE: () => widen(0, 1),
  "interim responses": (stream) => stream.head(103),
  "empty DATA": (stream, turn) => (turn === 0 ? stream.head(200) : stream.data("")),
  "an unknown type": () => frame(0xee, 0, 0),
};

const floods = {
  ...casesFrom("GOAWAY for a client's flood of", FROM_CLIENT, async (t, stage, make) => {
    const other = await stage.connect();
    const { session, peer, backend } = await stage.begin({ method: "POST", streaming: true });
    // The client's acknowledgement of SETTINGS would break into a head.
    await session.ping();
    session.write(Buffer.concat(listOf(TURNS, (turn) => make(session, turn, stage.host)).flat()));
    t.has(await session.goAway(), { code: CALM, text: "limits.control_frames" });
    await Promise.all([session.wire.ended(), peer.ended()]);
    t.has(await stage.logged({ cause: "connection_limit" }), { ended_by: "router" });
    await assertServes(t, other, "another connection goes on");
    t.ok(backend.connections.length < 10, "and the app is spared");
  }),

  async "GOAWAY for resets that are provoked once the app has the request"(t, stage) {
    const backend = await stage.backend();
    const [session, other] = await Promise.all([stage.connect(), stage.connect()]);
    for (let turn = 0; turn < TURNS && session.goAways.length === 0; turn += LIMITS.streams) {
      const calls = listOf(LIMITS.streams, () => session.send(stage));
      await other.ping();
      session.write(...calls.map(({ id }) => widen(id, 0)));
      await other.ping();
    }
    t.has(await session.goAway(), { code: CALM, text: "limits.control_frames" });
    await Promise.all(backend.connections.map((peer) => peer.ended()));
  },

  ...casesFrom("GOAWAY for an app's flood of", FROM_BACKEND, async (t, stage, make) => {
    const { call, stream, backend } = await begin(t, stage, { method: "POST", body: "once" });
    await stream.ended();
    stream.send(...listOf(TURNS, (turn) => make(stream, turn)));
    await stream.peer.closed();
    t.equal(stream.peer.goAwayCode, CALM);
    t.has(await stage.logged(), { ended_by: "backend", detail: "limits.control_frames" });
    const next = call.session.send(stage);
    (await backend.accept()).respond("fresh");
    t.equal((await next.response()).body, "fresh", "the client's connection goes on");
  }),

  async "an app's head that expands past its limit fails its own request alone"(t, stage) {
    const { call, stream, backend } = await begin(t, stage);
    const other = await stage.send();
    const otherStream = await backend.accept();
    const field = [Buffer.of(0x88, 0x40), hpackString("a"), hpackString("v".repeat(4000))];
    stream.send(headFrames(stream.id, Buffer.concat([...field, Buffer.alloc(20 * KB, 0xbe)]), true));
    t.equal((await call.response()).status, 502);
    otherStream.respond("unharmed");
    t.strictSame([(await other.response()).body, backend.peers.length], ["unharmed", 1]);
  },

  async "an app's pings and window updates for a long exchange are no flood"(t, stage) {
    const { server } = await http2App(t, stage, echo, { settings: { initialWindowSize: KB } });
    server.on("stream", (stream) => stream.on("data", () => stream.session.ping(() => {})));
    const body = "x".repeat(60 * KB);
    t.ok((await stage.fetch({ method: "POST", body })).body === body);
  },
};

const unread = {
  async "a client that reads no replies is not read either, until it does"(t, stage) {
    const pad = "p".repeat(500 * KB);
    let [sent, arrived] = [0, 0];
    async function answerAll(peer) {
      while (await peer.readHead().catch(() => null)) {
        arrived++;
        peer.respond(200, { pad });
      }
    }
    await stage.backend({ onConnection: answerAll });
    const [session, other] = await Promise.all([stage.connect(), stage.connect()]);
    await session.ping();
    const socket = session.wire.socket.removeAllListeners("data").pause();
    // The kernel takes some megabytes first.
    while (sent < 100 && sent - arrived < 4) {
      session.send({ host: stage.host, target: `/${++sent}` });
      for (let turn = 0; turn < 4; turn++) await other.send(NOWHERE).response();
    }
    t.ok(sent < 100, `${arrived} of ${sent} were read`);
    socket.resume();
    t.has(await stage.logged({ target: `/${sent}` }), { status: 200 });
  },
};

runCases(t, { settings: { limits: LIMITS }, downstreams: [HTTP2_CLEARTEXT_DOWNSTREAM], everyDownstream: floods });
// How many streams are open when the client reads again depends on the machine, so none may be refused.
runCases(t, {
  settings: { limits: { ...LIMITS, streams: 128 } },
  downstreams: [HTTP2_CLEARTEXT_DOWNSTREAM],
  everyDownstream: unread,
});
