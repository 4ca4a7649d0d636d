import t from "tap";
import {
  casesFrom,
  CUT_SHORT,
  eachTransport,
  eventually,
  KB,
  makeCertificate,
  MB,
  noise,
  runCases,
  startApp,
} from "../../../testkit/index.js";
import { SPDY_DOWNSTREAM } from "../../../testkit/spdy-client.js";
import { control, controlHead, data, GO_AWAY, RESET, SETTING, TYPE } from "../../../testkit/spdy-frames.js";
import { startRouter } from "../../../testkit/in-process-router.js";
import { repeatFor, TIMEOUT, timeoutsOf, timesOut } from "../../../testkit/clock.js";

const STREAMS = 4;
const CONTROL_FRAMES = 40;
const certificate = makeCertificate();

async function assertEnded(t, session, code = GO_AWAY.protocol) {
  t.has(await session.goAway(), { code });
  await session.wire.ended();
}

async function assertRefused(t, call, status, limit) {
  const response = await call.response();
  t.same([response.status, response.fields.get("router2g-limit")], [status, limit]);
}

const sizes = {
  "a block that inflates past the limit gets 431, and ends the connection": async (t, stage) => {
    const session = await stage.connect();
    const call = session.open([...session.pairsFor(stage), ["bomb", "a".repeat(8 * MB)]]);
    await assertRefused(t, call, 431, "limits.request_head");
    await assertEnded(t, session);
  },

  "as trailers, it ends the connection, and the request is not whole": async (t, stage) => {
    const { session, call, peer, received } = await stage.begin({ method: "POST", streaming: true });
    call.end({ bomb: "a".repeat(MB) });
    await assertEnded(t, session);
    await t.rejects(peer.body(received).rest(), CUT_SHORT);
  },

  "a head of 16 MiB gets 431 before it has come": async (t, stage) => {
    const session = await stage.connect();
    const call = session.newCall();
    session.write(controlHead(TYPE.open, 0, 16 * MB - 1), Buffer.of(0, 0, 0, call.id));
    await assertRefused(t, call, 431, "limits.request_head");
    await assertEnded(t, session);
  },

  "a long name with many values gets 431": async (t, stage) => {
    const session = await stage.connect();
    const call = session.send({ host: stage.host, fields: { ["n".repeat(10 * KB)]: Array(5000).fill("v") } });
    await assertRefused(t, call, 431, "limits.request_head");
  },

  "a DATA frame of 16 MiB is passed on as it comes": async (t, stage) => {
    const { session, call, peer } = await stage.begin({ method: "POST", length: 16 * MB });
    session.write(Buffer.of(0, 0, 0, call.id, 0, 0xff, 0xff, 0xff), "start");
    t.equal(await peer.read(5), "start");
  },

  "a frame of an unknown type is skipped, whatever its size": async (t, stage) => {
    const [session] = await Promise.all([stage.connect(), stage.app()]);
    session.write(control(0x77, 0, Buffer.alloc(MB)));
    t.has(await session.send(stage).response(), { status: 200 });
  },
};

const faults = casesFrom(
  "the connection ends, and no other, at",
  {
    "HTTP/1.1": () => "GET / HTTP/1.1\r\n\r\n",
    "version 2": () => Buffer.from("800200060000000400000001", "hex"),
    "a huge SETTINGS": () => controlHead(TYPE.settings, 0, 16 * MB - 1),
    "a SETTINGS whose count lies": () => control(TYPE.settings, 0, 5),
    "an empty PING": () => control(TYPE.ping, 0),
    "a short SYN_STREAM": () => control(TYPE.open, 0, 1),
    "a block that is not zlib": () => control(TYPE.open, 0, 1, 0, "\0\0", noise(100)),
    "a damaged block": () => control(TYPE.open, 0, 1, 0, "\0\0\x78\x9c\xff\xff\xff", 0xffff),
    "another dictionary": () => control(TYPE.open, 0, 1, 0, "\0\0\x78\x20", 1, "\0", 0xffff),
    "a reply": (session) => control(TYPE.reply, 0, 1, session.block([])),
    "an even id": (session) => session.opening(2, []),
    "an id that goes back": (session) => Buffer.concat([session.opening(7, []), session.opening(5, [])]),
    "a reset of stream 0": () => control(TYPE.reset, 0, 0, RESET.cancel),
    "DATA on stream 0": () => data(0, 0, "a"),
    "a window that overflows": () => control(TYPE.windowUpdate, 0, 0, 2 ** 31 - 1),
  },
  async (t, stage, make) => {
    const [session, bystander] = await Promise.all([stage.connect(), stage.connect()]);
    session.write(make(session));
    await assertEnded(t, session);
    await bystander.ping();
  },
);

const floods = casesFrom(
  "the connection ends in a flood of",
  {
    PING: () => control(TYPE.ping, 0, 1),
    SETTINGS: () => control(TYPE.settings, 0, 0),
    WINDOW_UPDATE: () => control(TYPE.windowUpdate, 0, 0, 1),
    "empty DATA": () => data(1, 0),
    "tiny DATA": () => data(1, 0, "x"),
    "DATA for streams that were never opened": (_session, _stage, id) => data(id, 0, "some data"),
    "resets provoked by a window that overflows": (session, stage, id) =>
      Buffer.concat([session.opening(id, session.pairsFor(stage)), control(TYPE.windowUpdate, 0, id, 2 ** 31 - 1)]),
    "resets provoked by DATA after the end": (session, stage, id) =>
      Buffer.concat([session.opening(id, session.pairsFor(stage)), data(id, 0, "some data")]),
    "malformed heads": (session, _stage, id) => session.opening(id, []),
    "unknown frames": () => control(0x77, 0),
    HEADERS: (session) => control(TYPE.headers, 0, 99, session.block([])),
    "streams that are reset at once": (session, stage, id) =>
      Buffer.concat([session.opening(id, session.pairsFor(stage)), control(TYPE.reset, 0, id, RESET.cancel)]),
  },
  async (t, stage, make) => {
    const { session } = await stage.begin({ method: "POST", streaming: true });
    session.write(...Array.from({ length: 3 * CONTROL_FRAMES }, (_, index) => make(session, stage, 3 + 2 * index)));
    await assertEnded(t, session);
    await stage.logged({ cause: "connection_limit", detail: "limits.control_frames" });
  },
);

const streams = {
  "ordinary work is no flood": async (t, stage) => {
    const [session] = await Promise.all([stage.connect(), stage.app()]);
    for (let count = 0; count < 2 * CONTROL_FRAMES; count++) await session.send(stage).response();
    t.same(session.goAways, []);
  },

  "a stream over the limit is refused, and there is room again after one has ended": async (t, stage) => {
    const [session] = await Promise.all([stage.connect(), stage.app()]);
    const start = () => session.send({ host: stage.host, method: "POST", streaming: true });
    const calls = Array.from({ length: STREAMS }, start);
    t.equal(await start().wasReset(), RESET.refused);
    await stage.daemon.waitForLog({ msg: "refused a stream at a limit", limit: "limits.streams" });
    t.equal(session.settings[SETTING.streams], STREAMS);
    calls[0].end();
    await calls[0].response();
    t.has(await session.send(stage).response(), { status: 200 });
  },
};

runCases(t, {
  downstreams: [SPDY_DOWNSTREAM],
  settings: { limits: { streams: STREAMS, control_frames: CONTROL_FRAMES } },
  everyDownstream: { ...sizes, ...faults, ...floods, ...streams },
});

runCases(t, {
  downstreams: [SPDY_DOWNSTREAM],
  settings: { timeouts: timeoutsOf("request_head", "client") },
  everyDownstream: {
    "a head that dribbles gets 408, though another stream is open": async (t, stage) => {
      const { session } = await stage.begin();
      const call = session.newCall();
      const frame = session.opening(call.id, [["filler", noise(KB)]]);
      let at = 12;
      session.write(frame.subarray(0, at));
      await repeatFor(TIMEOUT * 1.1, () => session.write(frame.subarray(at, ++at)));
      await assertRefused(t, call, 408, "timeouts.request_head");
      await assertEnded(t, session);
    },

    "a client that waits for a 100 gets 408": async (t, stage) => {
      const { call } = await stage.begin({ method: "PUT", fields: { Expect: "100-continue" }, length: 4 });
      await timesOut(t, assertRefused(t, call, 408, "timeouts.client"));
    },

    ...casesFrom("a window must let 4 KiB through in time. By steps of", [600, 200], async (t, stage, step) => {
      await stage.app({ name: "x".repeat(20 * KB) });
      const session = await stage.connect({ window: 1, acknowledges: false });
      const call = session.send(stage);
      await call.head();
      await repeatFor(TIMEOUT * 1.5, () => session.write(call.windowFrame(step)));
      session.write(call.windowFrame(20 * KB));
      if (step === 200) t.equal(await call.wasReset(), RESET.internal);
      else t.equal((await call.response()).body.length, 20 * KB);
    }),

    "a stream whose window stays shut is reset": async (t, stage) => {
      await stage.app();
      const session = await stage.connect({ window: 1, acknowledges: false });
      const call = session.send(stage);
      await call.head();
      t.equal(await timesOut(t, call.wasReset()), RESET.internal);
    },
  },
});

eachTransport(t, async (t, transport) => {
  const settings = { limits: { spdy_connections: 2 } };
  const [daemon, app] = await Promise.all([startRouter(t, { transport, certificate, settings }), startApp(t)]);
  await daemon.addRoute("a.test", app);
  const first = await SPDY_DOWNSTREAM.connect(daemon);
  t.teardown(() => first.close());
  await first.ping();

  await t.test("a connection over the cap is sent away, until another has closed", async (t) => {
    const second = await SPDY_DOWNSTREAM.connect(daemon);
    await second.ping();
    const third = await SPDY_DOWNSTREAM.connect(daemon);
    t.same(await third.goAway(), { lastStream: 0, code: GO_AWAY.ok });
    await third.wire.ended();
    await daemon.waitForLog({ level: 40, limit: "limits.spdy_connections" });
    third.close();
    second.close();
    const isServed = async () => {
      const session = await SPDY_DOWNSTREAM.connect(daemon);
      const call = session.send({ host: "a.test" });
      return call
        .response()
        .then(Boolean, () => false)
        .finally(() => session.close());
    };
    t.ok(await eventually(isServed, "room for a connection"));
  });
});
