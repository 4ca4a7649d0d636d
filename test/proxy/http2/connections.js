// An HTTP/2 connection as a whole: how it begins, its limits, and how it ends.
import { once } from "node:events";
import http2, { constants } from "node:http2";
import { buffer } from "node:stream/consumers";
import t from "tap";
import { assertLimit, assertServes, blockFor, NOWHERE, reach } from "../../../testkit/http2-cases.js";
import {
  FLAG,
  FRAME,
  frame,
  headFrames,
  PREFACE,
  SETTING,
  settingsFrame,
  uint32,
} from "../../../testkit/http2-frames.js";
import {
  assertOpen,
  casesFrom,
  chunk,
  eachTransport,
  eventually,
  HTTP2_CLEARTEXT_DOWNSTREAM,
  HTTP2_DOWNSTREAM,
  KB,
  makeCertificate,
  MB,
  runCases,
  startRawBackend,
} from "../../../testkit/index.js";
import { startRouter } from "../../../testkit/in-process-router.js";

const { NGHTTP2_NO_ERROR, NGHTTP2_REFUSED_STREAM, NGHTTP2_PROTOCOL_ERROR } = constants;
const CHUNKED = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";
const LIMITS = { streams: 10, control_frames: 100, request_head: 4000, request_fields: 20 };

const times = (count, make) => Array.from({ length: count }, (_, index) => make(index));

const PING = frame(FRAME.ping, 0, 0, "8 bytes.");

const beginnings = {
  async "a request and a WebSocket share a connection"(t, stage) {
    const { session, call, peer, received } = await stage.begin({ method: "POST", body: "data" });
    t.same(
      [await peer.body(received).rest(), received.fields.get("x-forwarded-proto")],
      ["data", stage.downstream.scheme],
    );
    peer.respond(201, { Connection: "close" }, "made");
    t.has(await call.response(), { status: 201, body: "made" });
    t.has(await stage.logged(), { protocol: "HTTP/2.0" });
    t.has(session.settings, { [SETTING.streams]: LIMITS.streams, [SETTING.extendedConnect]: 1 });
    await stage.daemon.removeRoute(stage.host);
    await assertOpen(t, await stage.tunnel());
  },

  async "frames that make no sense end the connection with GOAWAY, and free its backends"(t, stage) {
    const { session, peer } = await stage.begin();
    session.write(frame(FRAME.headers, FLAG.endHeaders, 3, "\xff\xff\xff\xff\x0f"));
    t.not((await session.goAway()).code, NGHTTP2_NO_ERROR);
    await Promise.all([session.wire.ended(), peer.ended()]);
    t.has(await stage.logged(), { cause: "bad_frames" });
  },

  async "so does another frame in the middle of a head"(t, stage) {
    const session = await stage.connect();
    session.write(frame(FRAME.headers, 0, 1, blockFor(session, NOWHERE)));
    session.write(frame(FRAME.data, 0, 1, "data"));
    t.not((await session.goAway()).code, NGHTTP2_NO_ERROR);
    t.ok(await session.wire.ended());
  },

  async "frames that crossed the router's reset are dropped, and the connection goes on"(t, stage) {
    const { session, call, peer } = await stage.begin({ method: "POST", streaming: true });
    peer.end(CHUNKED, chunk("part"));
    await call.wasReset();
    session.write(frame(FRAME.data, 0, call.id, "late"), call.trailersFrame({ sum: "1" }));
    await assertServes(t, session);
  },

  async "the answer to a PING that was never sent is ignored"(t, stage) {
    const session = await stage.connect();
    session.write(frame(FRAME.ping, FLAG.ack, 0, "8 bytes."));
    await assertServes(t, session);
  },

  async "a window past 2^31-1 ends the connection, and frees its backends"(t, stage) {
    const { session, peer } = await stage.begin();
    session.write(frame(FRAME.windowUpdate, 0, 0, uint32(2 ** 31 - 1)));
    t.has(await session.goAway(), { code: constants.NGHTTP2_FLOW_CONTROL_ERROR });
    await Promise.all([session.wire.ended(), peer.ended()]);
  },

  async "a client's GOAWAY lets its streams finish, and then the connection ends"(t, stage) {
    const { session, call, peer } = await stage.begin();
    session.write(frame(FRAME.goAway, 0, 0, Buffer.alloc(8)));
    await session.ping();
    peer.respond(200, {}, "last");
    t.equal((await call.response()).body, "last");
    t.equal(await session.wire.ended(), "fin");
  },
};

/** Each gives the id of a stream that takes no more heads. */
const CLOSED_STREAMS = {
  "that the client has reset"(session) {
    const call = session.send({ ...NOWHERE, method: "POST", streaming: true });
    call.cancel();
    return call.id;
  },
  "that was passed over": (session) => session.newCall().id,
  async "that is over"(session) {
    const call = session.send(NOWHERE);
    await call.response();
    return call.id;
  },
};

const strays = casesFrom("the connection ends at a head for a stream", CLOSED_STREAMS, async (t, stage, close) => {
  const [app, session] = await Promise.all([stage.app(), stage.connect()]);
  const id = await close(session);
  await assertServes(t, session);
  session.write(headFrames(id, blockFor(session, { host: stage.host, target: "/stray" }), true));
  t.has(await session.goAway(), { code: constants.NGHTTP2_STREAM_CLOSED });
  await stage.fetch({ target: "/next" });
  t.match(app.requests, { length: 1, 0: { target: "/next" } });
});

const limits = {
  async "frames up to the limit are borne"(t, stage) {
    const session = await stage.connect();
    session.write(...times(LIMITS.control_frames, () => PING));
    await assertServes(t, session);
  },

  async "streams past the limit are refused, and the rest are served"(t, stage) {
    const app = await stage.app();
    const session = await stage.connect();
    // Sent before the client could know the limit.
    session.wire.socket.cork();
    const calls = times(LIMITS.streams + 3, () => session.send({ host: stage.host }));
    session.wire.socket.uncork();
    for (const call of calls.splice(LIMITS.streams)) t.equal(await call.wasReset(), NGHTTP2_REFUSED_STREAM);
    await Promise.all(calls.map((call) => call.response()));
    t.equal(app.requests.length, LIMITS.streams);
    await assertServes(t, session, "and the connection goes on");
  },

  async "a client that opens more streams than it agreed to loses only those"(t, stage) {
    const backend = await stage.backend();
    const session = await stage.connect();
    await session.ping();
    for (let open = 0; open < LIMITS.streams; open++) await reach(session, backend, stage);
    t.equal(await session.send(stage).wasReset(), NGHTTP2_REFUSED_STREAM);
    await stage.daemon.waitForLog({ msg: "refused a stream at a limit", limit: "limits.streams" });
    await session.ping();
    t.same([backend.connections.length, session.goAways], [LIMITS.streams, []]);
  },

  async "a client at the limit may cancel its streams and open as many in the same write"(t, stage) {
    const backend = await stage.backend();
    const session = await stage.connect();
    const open = [];
    while (open.length < LIMITS.streams) open.push(await reach(session, backend, stage));
    session.wire.socket.cork();
    for (const { call } of open) call.cancel();
    const calls = open.map(() => session.send(NOWHERE));
    session.wire.socket.uncork();
    for (const call of calls) t.equal((await call.response()).status, 404);
  },

  async "431 for too many fields, and for a head that is small only while compressed"(t, stage) {
    const session = await stage.connect();
    const many = session.send({ ...NOWHERE, fields: { a: times(LIMITS.request_fields, String) } });
    assertLimit(t, await many.response(), 431, "limits.request_fields");
    const call = session.newCall();
    const [remember, repeat] = [`\x40\x01a\x7f\xe9\x06${"v".repeat(1000)}`, "\xbe"];
    const block = Buffer.concat([blockFor(session, NOWHERE), Buffer.from(remember + repeat.repeat(5), "latin1")]);
    session.write(headFrames(call.id, block, true));
    assertLimit(t, await call.response(), 431, "limits.request_head");
    await assertServes(t, session, "and the connection goes on");
  },

  async "431 and GOAWAY for a head that is too large to read"(t, stage) {
    const session = await stage.connect();
    const call = session.send({ ...NOWHERE, fields: { cookie: "c".repeat(LIMITS.request_head) } });
    assertLimit(t, await call.response(), 431, "limits.request_head");
    t.has(await session.goAway(), { text: "limits.request_head" });
  },
};

const heavyUse = {
  async "requests that are cancelled after their answers cost no other its response"(t, stage) {
    const { session, call, peer } = await stage.begin();
    for (let round = 0; round < 15; round++) {
      const calls = times(LIMITS.streams - 1, () => session.send({ ...NOWHERE, method: "PUT", streaming: true }));
      await Promise.all(calls.map((one) => one.head().then(() => one.cancel())));
    }
    peer.respond(200, {}, "kept");
    t.same([(await call.response()).body, session.goAways], ["kept", []]);
  },

  async "a busy client that pings, cancels and acknowledges is never taken for a flood"(t, stage) {
    const page = Buffer.alloc(20 * KB);
    await stage.app({ handler: (request, response) => request.resume().on("end", () => response.end(page)) });
    const { certificate, listeners } = stage.daemon;
    const { scheme } = stage.downstream;
    const options = { ca: certificate.ca, settings: { initialWindowSize: 4 * KB } };
    const client = http2.connect(`${scheme}://127.0.0.1:${listeners[scheme].port}`, options);
    t.teardown(() => client.destroy());
    await once(client, "remoteSettings");
    let bytes = 0;
    const work = async () => {
      for (let turn = 0; turn < 20; turn++) {
        const stream = client.request({ ":authority": stage.host, ":method": "POST" }).end("data");
        await once(stream, "response");
        if (turn % 4 === 0) stream.close(constants.NGHTTP2_CANCEL);
        else await buffer(stream).then(({ length }) => (bytes += length));
        await new Promise((resolve) => client.ping(resolve));
      }
    };
    await Promise.all(times(LIMITS.streams, work));
    t.equal(bytes, LIMITS.streams * 15 * page.length);
  },
};

t.test("beginnings and limits", async (t) => {
  const inTheClear = casesFrom("by prior knowledge,", beginnings, (t, stage, body) =>
    body(t, Object.assign(stage, { downstream: HTTP2_CLEARTEXT_DOWNSTREAM })),
  );
  const everyDownstream = { ...beginnings, ...inTheClear, ...strays, ...limits, ...heavyUse };
  runCases(t, { settings: { limits: LIMITS }, downstreams: [HTTP2_DOWNSTREAM], everyDownstream });
});

const certificate = makeCertificate();

eachTransport(t, async (t, transport) => {
  t.test("with the default settings", async (t) => {
    const daemon = await startRouter(t, { transport, certificate });
    const backend = await startRawBackend(t);
    await daemon.addRoute("app.test", backend);
    const request = { host: "app.test" };
    const allClosed = daemon.watchSockets();

    await t.test("the preface may come a byte at a time, and what only starts like it is HTTP/1", async (t) => {
      const wire = await daemon.connect();
      for (const byte of PREFACE) await Promise.all([wire.write(byte), new Promise(setImmediate)]);
      wire.write(settingsFrame());
      t.equal((await wire.readBytes(9))[3], FRAME.settings);
      const other = await daemon.connect();
      await other.write("PR");
      other.write("OPFIND / HTTP/1.1\r\nHost: nowhere.test\r\n\r\n");
      t.equal((await other.readMessage()).status, 404);
      for (const one of [wire, other]) one.close();
    });

    await t.test("a client that agrees on h2 and speaks HTTP/1 is closed", async (t) => {
      const wire = await daemon.connectTls({ ALPNProtocols: ["h2"] });
      wire.write("GET / HTTP/1.1\r\nHost: app.test\r\n\r\n");
      t.ok(await wire.ended());
      wire.close();
    });

    await t.test("WebSockets are neither offered nor taken", async (t) => {
      const session = await HTTP2_DOWNSTREAM.connect(daemon);
      t.equal(await session.openWebSocket(request).wasReset(), NGHTTP2_PROTOCOL_ERROR);
      t.notOk(session.settings[SETTING.extendedConnect]);
      t.equal(backend.connections.length, 0);
      session.close();
    });

    await t.test("no socket or exchange is left behind, however a connection ends", async (t) => {
      const endings = [
        (session) => session.close(),
        (session) => session.wire.reset(),
        (session) => session.wire.end(),
        (session) => session.write(frame(FRAME.data, 0, 0)),
        (session) => session.write(frame(FRAME.goAway, 0, 0, Buffer.concat([uint32(0), uint32(2)]))),
        (session) => session.write(...times(2000, () => PING)),
      ];
      const sessions = [];
      for (const end of endings) {
        const session = await HTTP2_DOWNSTREAM.connect(daemon, { window: KB });
        await reach(session, backend, request);
        await reach(session, backend, { ...request, method: "PUT", streaming: true });
        const { call, peer } = await reach(session, backend, request);
        call.holdWindow();
        peer.write(CHUNKED, chunk(Buffer.alloc(100 * KB)));
        await call.head();
        end(session);
        sessions.push(session);
      }
      await Promise.all(backend.connections.map((peer) => peer.ended()));
      for (const session of sessions) await session.wire.ended().then(() => session.close());
      await allClosed();
      const lines = () => daemon.logs.filter(({ host }) => host === request.host).length;
      await eventually(() => lines() >= endings.length * 3, "a line for each exchange");
      t.equal(lines(), endings.length * 3);
    });

    await t.test("a stop sends GOAWAY, and loses no request that was on its way", async (t) => {
      const [busy, idle] = await Promise.all(times(2, () => HTTP2_DOWNSTREAM.connect(daemon)));
      await assertServes(t, idle);
      const mute = await daemon.connect();
      mute.write(PREFACE, settingsFrame());
      await mute.readSome();
      const running = await reach(busy, backend, request);
      busy.wire.pause();
      const stopped = daemon.stop();
      t.has(await idle.goAway(), { code: NGHTTP2_NO_ERROR });
      // As if it had crossed the GOAWAY on the wire.
      const crossing = await reach(busy, backend, request);
      busy.wire.resume();
      t.equal(await idle.wire.ended(), "fin");
      await busy.until(() => busy.goAways.find(({ lastStream }) => lastStream === crossing.call.id), "the last GOAWAY");
      for (const { call, peer } of [running, crossing]) {
        peer.respond(200, {}, Buffer.alloc(MB));
        t.equal((await call.response()).body.length, MB);
      }
      t.equal(await busy.wire.ended(), "fin");
      t.equal(await mute.ended(), "fin", "a client that answers no PING is not waited for");
      for (const client of [busy, idle, mute]) client.close();
      await t.resolves(stopped);
    });
  });

  t.test("http2: false", async (t) => {
    const daemon = await startRouter(t, { transport, certificate, settings: { http2: false } });
    const { socket } = await daemon.connectTls({ ALPNProtocols: ["h2", "http/1.1"] });
    t.equal(socket.alpnProtocol, "http/1.1");
    const wire = await daemon.connect();
    wire.write(PREFACE, settingsFrame());
    t.match(await wire.readToEnd(), /^HTTP\/1.1 (400|505) /);
  });
});
