import { constants } from "node:http2";
import t from "tap";
import { assertLimit, assertServes, blockFor, NOWHERE, reach } from "../../../testkit/http2-cases.js";
import { FRAME, frame, uint32 } from "../../../testkit/http2-frames.js";
import { begin } from "../../../testkit/http2-stage.js";
import {
  casesFrom,
  chunk,
  CUT_SHORT,
  HTTP2_DOWNSTREAM,
  KB,
  lastChunk,
  MB,
  noise,
  runCases,
} from "../../../testkit/index.js";
import { elapse, elapseUntil, repeatFor, TIMEOUT, timeoutsOf, timesOut } from "../../../testkit/clock.js";

const { NGHTTP2_NO_ERROR } = constants;
const CHUNKED = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";
const PAST = TIMEOUT * 1.5;
const GRPC_CALL = { method: "POST", streaming: true, fields: { "Content-Type": "application/grpc" } };
const HEALTH_CHECK = "/grpc.health.v1.Health/Check";

const NOT_GRPC = {
  "answers 404": (stream) => stream.respond("", 404),
  "echoes the type": (stream) => stream.send(stream.head(200, { "content-type": "application/grpc" }, true)),
  "says nothing": () => {},
};

const GRPC_PROOFS = {
  async "ended another with a status"(_t, stage, backend) {
    const call = await stage.send(GRPC_CALL);
    const stream = await backend.accept();
    stream.send(stream.head(200), stream.tail({ "grpc-status": "0" }));
    await call.response();
  },

  async "answered the router's own with one"(t, _stage, backend) {
    await elapse(TIMEOUT * 0.6);
    const stream = await backend.accept();
    t.equal(stream.fields.get(":path"), HEALTH_CHECK);
    stream.send(stream.head(200, { "grpc-status": "12" }, true));
  },
};

const deadlines = {
  async "408 for a head that stops"(t, stage) {
    const session = await stage.connect();
    await assertServes(t, session);
    const call = session.newCall();
    session.write(frame(FRAME.headers, 0, call.id, blockFor(session, NOWHERE)));
    assertLimit(t, await timesOut(t, call.response()), 408, "timeouts.request_head");
    t.ok(await session.wire.ended());
  },

  ...casesFrom("GOAWAY for a connection that is idle after requests:", [0, 1], async (t, stage, count) => {
    const session = await stage.connect();
    if (count > 0) await assertServes(t, session);
    await repeatFor(PAST, () => session.write(frame(FRAME.ping, 0, 0, "8 bytes.")));
    t.has(await session.goAway(), { code: NGHTTP2_NO_ERROR, lastStream: count });
    t.ok(await session.wire.ended());
  }),

  ...casesFrom(
    "a stream whose window stays shut is reset, and harms no other:",
    { "a long body": 200 * KB, "a body that the router holds whole": 3 * KB },
    async (t, stage, size) => {
      const backend = await stage.backend();
      const session = await stage.connect({ window: KB });
      const [shut, other] = [await reach(session, backend, stage), await reach(session, backend, stage)];
      shut.call.holdWindow();
      shut.peer.respond(200, {}, Buffer.alloc(size));
      other.peer.write(CHUNKED);
      const talk = () => other.peer.write(chunk("x".repeat(600)));
      await repeatFor(TIMEOUT * 0.8, talk);
      t.equal(shut.call.resetCode, undefined, "not before its time");
      await repeatFor(TIMEOUT * 2, talk);
      t.not(await shut.call.wasReset(), NGHTTP2_NO_ERROR);
      other.peer.write(lastChunk());
      t.match((await other.call.response()).body, /^x+$/);
    },
  ),

  async "a window that lets 4 KiB through in each timeouts.client keeps its stream"(t, stage) {
    const backend = await stage.backend();
    const session = await stage.connect({ window: 0 });
    const { call, peer } = await reach(session, backend, stage);
    const body = noise(40 * KB);
    call.holdWindow();
    peer.respond(200, {}, body);
    await repeatFor(TIMEOUT * 2.5, () => session.write(call.windowFrame(600)));
    session.write(call.windowFrame(body.length));
    t.ok((await call.response()).body === body);
  },

  ...casesFrom(
    "a window that drips ends its connection:",
    ["the stream's", "the connection's"],
    async (t, stage, whose) => {
      const backend = await stage.backend();
      const isOwn = whose === "the stream's";
      const session = await stage.connect(isOwn ? { window: 0 } : { connectionWindow: 0 });
      const { call, peer } = await reach(session, backend, stage);
      call.holdWindow();
      peer.write(CHUNKED, chunk(Buffer.alloc(100 * KB)));
      await call.head();
      const bystander = await stage.connect();
      await reach(bystander, backend, stage);
      await repeatFor(PAST, () => session.write(frame(FRAME.windowUpdate, 0, isOwn ? call.id : 0, uint32(200))));
      t.equal(await call.wasReset(), constants.NGHTTP2_INTERNAL_ERROR);
      t.has(await stage.logged(), { cause: "client_not_reading" });
      t.has(await session.goAway(), { code: constants.NGHTTP2_ENHANCE_YOUR_CALM });
      await Promise.all([peer.ended(), session.wire.ended(), bystander.ping()]);
    },
  ),

  async "a stream that waits its turn on a slow connection is kept"(t, stage) {
    const backend = await stage.backend();
    const session = await stage.connect({ connectionWindow: 0 });
    const open = (size) => session.write(frame(FRAME.windowUpdate, 0, 0, uint32(size)));
    const ends = [await reach(session, backend, stage), await reach(session, backend, stage)];
    for (const { peer } of ends) peer.respond(200, {}, Buffer.alloc(200 * KB));
    await repeatFor(PAST, () => open(600));
    open(MB);
    for (const { call } of ends) t.equal((await call.response()).body.length, 200 * KB);
  },

  async "streams are reset when the connection's window stays shut"(t, stage) {
    const backend = await stage.backend();
    const { call, peer } = await reach(await stage.connect({ connectionWindow: 0 }), backend, stage);
    peer.write(CHUNKED, chunk(Buffer.alloc(200 * KB)));
    await t.rejects(timesOut(t, call.response()), CUT_SHORT);
    t.has(await stage.logged(), { cause: "client_not_reading" });
  },

  async "a response whose end alone waits for the window is not ended with NO_ERROR"(t, stage) {
    const backend = await stage.backend();
    const session = await stage.connect({ window: 4 });
    const { call, peer } = await reach(session, backend, stage);
    call.holdWindow();
    peer.write(CHUNKED, chunk("four"));
    await call.head();
    await session.ping();
    peer.write(lastChunk());
    await elapseUntil(() => call.hasEnded || call.resetCode);
    await session.until(() => call.hasEnded || call.resetCode, "the stream to end");
    t.not(call.resetCode, NGHTTP2_NO_ERROR);
  },

  async "a stalled body gets 408 at timeouts.client, though its type is gRPC's"(t, stage) {
    const { call } = await stage.begin(GRPC_CALL);
    assertLimit(t, await timesOut(t, call.response()), 408, "timeouts.client");
  },

  ...casesFrom("and so it does on an HTTP/2 app that, when asked,", NOT_GRPC, async (t, stage, answer) => {
    const { call, backend } = await begin(t, stage, GRPC_CALL);
    backend.accept().then(answer, t.error);
    assertLimit(t, await timesOut(t, call.response()), 408, "timeouts.client");
  }),

  ...casesFrom("a call may be silent for longer, once its app has", GRPC_PROOFS, async (t, stage, prove) => {
    const { call, stream, backend } = await begin(t, stage, GRPC_CALL);
    await prove(t, stage, backend);
    const other = await stage.send({ method: "POST", streaming: true });
    await other.write("some");
    t.not((await backend.accept()).fields.get(":path"), HEALTH_CHECK, "the app is not asked again");
    assertLimit(t, await timesOut(t, other.response()), 408, "timeouts.client");
    await elapse(PAST);
    stream.respond("in time");
    t.equal((await call.response()).body, "in time");
  }),

  async "and so may one that its app has begun to answer as gRPC"(t, stage) {
    const { call, stream } = await begin(t, stage, GRPC_CALL);
    stream.send(stream.head(200, { "content-type": "application/grpc" }));
    await call.head();
    await elapse(PAST);
    stream.send(stream.data("in time", true));
    t.equal((await call.response()).body, "in time");
  },

  async "an upload that was refused is told to stop, after the whole response"(t, stage) {
    const call = await stage.send({ method: "PUT", length: 50 * MB });
    t.equal((await call.response()).status, 404);
    await elapseUntil(() => call.resetCode !== undefined);
    t.equal(await call.wasReset(), NGHTTP2_NO_ERROR);
  },

  async "an upload goes on after a long response has ended"(t, stage) {
    const { call, peer, received } = await stage.begin({ method: "PUT", streaming: true });
    peer.respond(202, {}, Buffer.alloc(60 * KB));
    await call.response();
    await repeatFor(PAST, () => call.write("x"));
    call.end();
    t.equal(await peer.body(received).rest(), "x".repeat(15));
  },
};

const timeouts = timeoutsOf("request_head", "client", "client_idle");
runCases(t, { settings: { timeouts }, downstreams: [HTTP2_DOWNSTREAM], everyDownstream: deadlines });
