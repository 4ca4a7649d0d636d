import { once } from "node:events";
import https from "node:https";
import transport from "spdy-transport";
import t from "tap";
import {
  casesFrom,
  CUT_SHORT,
  eachTransport,
  KB,
  makeCertificate,
  MB,
  noise,
  runCases,
  startApp,
  startRawBackend,
  within,
} from "../../../testkit/index.js";
import { SPDY_DOWNSTREAM } from "../../../testkit/spdy-client.js";
import { control, data, FIN, GO_AWAY, RESET, SETTING, TYPE } from "../../../testkit/spdy-frames.js";
import { startRouter } from "../../../testkit/in-process-router.js";

const certificate = makeCertificate();
const spdy = parseInt(process.versions.node) < 24 ? (await import("spdy")).default : null;
if (spdy === null) console.error("SKIPPED: the `spdy` client does not load from Node 24 on");

const echo = (request, response) => request.pipe(response);

async function text(stream) {
  return Buffer.concat(await within(stream.toArray(), "a body")).toString("latin1");
}

/** A request as far as a raw backend, on a connection with these options. */
async function begin(stage, options, request) {
  const [backend, session] = await Promise.all([stage.backend(), stage.connect(options)]);
  const call = session.send({ host: stage.host, ...request });
  const peer = await backend.accept();
  return { backend, session, call, peer, received: await peer.readHead() };
}

async function assertStopsAt(t, session, call, length) {
  await session.until(() => call.bytesReceived >= length || undefined, `${length} bytes`);
  await session.ping();
  t.equal(call.bytesReceived, length);
}

const realClients = {
  ...(spdy &&
    casesFrom("the spdy client has 50 streams open at once on", ["spdy/3.1", "spdy/3"], async (t, stage, protocol) => {
      const waiting = [];
      const handler = (request, response) => {
        if (waiting.push(() => response.end(request.url.repeat(1000))) === 50) for (const end of waiting) end();
      };
      await stage.app({ uri: `localhost/${stage.host}`, handler });
      const { tlsPort: port, certificate } = stage.daemon;
      const options = { host: "localhost", port, ca: certificate.ca };
      const lookup = (_name, _options, done) => done(null, [{ address: "127.0.0.1", family: 4 }]);
      const agent = spdy.createAgent({ ...options, lookup, spdy: { protocols: [protocol] } });
      t.teardown(() => agent.close());
      const paths = Array.from({ length: 50 }, (_, index) => `/${stage.host}/${index}`);
      const isIntact = async (path) => {
        const [response] = await within(once(https.get({ ...options, agent, path }), "response"), path);
        return response.statusCode === 200 && (await text(response)) === path.repeat(1000);
      };
      t.same(await Promise.all(paths.map(isIntact)), Array(50).fill(true));
      await stage.daemon.waitForLog({ target: paths[0], protocol: protocol.toUpperCase() });
    })),

  ...casesFrom("spdy-transport sends and gets bodies at once on version", [3.1, 3], async (t, stage, version) => {
    await stage.app({ handler: echo });
    const wire = await stage.daemon.connectTls({ ALPNProtocols: [`spdy/${version}`] });
    t.teardown(() => wire.close());
    const options = { protocol: "spdy", isServer: false, headerCompression: true };
    const connection = transport.connection.create(wire.socket.removeAllListeners("data"), options);
    connection.start(version);
    const isEchoed = async (seed) => {
      const body = Buffer.from(noise(400 * KB + seed, seed), "latin1");
      const pieces = [];
      const stream = connection.request({ method: "POST", host: stage.host, path: "/", headers: {} });
      stream.on("data", (piece) => pieces.push(piece)).end(body);
      await within(once(stream, "end"), "the echo");
      return body.equals(Buffer.concat(pieces));
    };
    t.same(await Promise.all([1, 2, 3].map(isEchoed)), [true, true, true]);
  }),
};

const fields = {
  "ALPN prefers h2, then the newer SPDY, then HTTP/1.1": async (t, { daemon }) => {
    const offers = ["http/1.1", "spdy/3", "spdy/3.1", "h2"];
    for (const [index, best] of offers.entries()) {
      const wire = await daemon.connectTls({ ALPNProtocols: ["spdy/2", ...offers.slice(0, index + 1)] });
      t.equal(wire.socket.alpnProtocol, best);
      wire.close();
    }
  },

  "every byte, repeat and odd name of a field passes both ways": async (t, stage) => {
    const bytes = "caf\xc3\xa9 \xff\x80";
    const sent = { ["__proto__"]: "a", constructor: ["b", "c"], from: ["d", "e"], cookie: ["f=1", "g=2"], raw: bytes };
    const { call, peer, received } = await begin(stage, {}, { fields: sent });
    const valuesIn = ({ fields }) => Object.keys(sent).map((name) => fields.all(name));
    t.same(valuesIn(received), [["a"], ["b", "c"], ["d", "e"], ["f=1; g=2"], [bytes]]);
    peer.respond(200, { ...sent, list: ["", "x", "", "y"], empty: "" });
    const response = await call.response();
    t.same(valuesIn(response), [["a"], ["b", "c"], ["d", "e"], ["f=1", "g=2"], [bytes]]);
    t.same([response.fields.all("list"), response.fields.all("empty")], [["x", "y"], [""]]);
  },

  ...casesFrom("the status is the backend's own:", ["299 Quite F\xefne", "799 "], async (t, stage, line) => {
    const { call, peer } = await begin(stage);
    peer.write(`HTTP/1.1 ${line}\r\nContent-Length: 0\r\n\r\n`);
    const { status, reason } = await call.response();
    t.equal(`${status} ${reason}`, line);
  }),

  ...casesFrom(
    "a head is refused, and its connection goes on:",
    {
      "a line break in a value": (pairs) => [...pairs, ["a", "b\r\nc: d"]],
      "an upper-case name": (pairs) => [...pairs, ["A", "b"]],
      "an empty name": (pairs) => [...pairs, ["", "b"]],
      "a name given twice": (pairs) => [...pairs, ["a", "b"], ["a", "c"]],
      "an empty value among others": (pairs) => [...pairs, ["a", "b\0\0c"]],
      "two lengths": (pairs) => [...pairs, ["content-length", ["0", "5"].join("\0")]],
      "transfer-encoding": (pairs) => [...pairs, ["transfer-encoding", "chunked"]],
      "another host": (pairs) => [...pairs, ["host", "other.test"]],
      "an unknown pseudo-field": (pairs) => [...pairs, [":protocol", "websocket"]],
      "two paths": (pairs) => [...new Map([...pairs, [":path", "/a\0/b"]])],
      "a second request in the path": (pairs) => [...new Map([...pairs, [":path", "/ HTTP/1.1\r\n\r\nGET /"]])],
      "a method that only starts like HEAD": (pairs) => [...new Map([...pairs, [":method", "HEAD\0GET"]])],
      "a blank after the path": (pairs) => [...new Map([...pairs, [":path", "/a "]])],
      "no method": (pairs) => pairs.slice(1),
      "a count that lies": () => Buffer.from("ffffffff", "hex"),
      "a length that lies": () => Buffer.from("00000001ffffffff", "hex"),
    },
    async (t, stage, damage) => {
      const [app, session] = await Promise.all([stage.app(), stage.connect()]);
      t.has(await session.open(damage(session.pairsFor(stage))).response(), { status: 400 });
      t.has(await session.send(stage).response(), { status: 200 });
      t.equal(app.requests.length, 1);
    },
  ),

  "a client's claim to an address, by spdy-transport's own frame, is ignored": async (t, stage) => {
    const [app, session] = await Promise.all([stage.app(), stage.connect()]);
    session.write(control(0xf000, 0, 9, "192.0.2.1"));
    await session.send(stage).response();
    t.equal(app.requests[0].headers["x-forwarded-for"], "127.0.0.1");
  },

  "interim responses are dropped, and Expect holds nothing up": async (t, stage) => {
    const { call, peer } = await begin(stage, {}, { method: "PUT", fields: { Expect: "100-continue" }, body: "data" });
    peer.write("HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n");
    t.equal(await peer.read(4), "data");
    peer.respond(201, {}, "made");
    t.has(await call.response(), { status: 201, body: "made" });
  },
};

const flowControl = {
  "a stream's window is kept to the byte, and holds up no other stream": async (t, stage) => {
    const { backend, session, call, peer } = await begin(stage, { window: 1000, acknowledges: false });
    const body = noise(5000);
    peer.respond(200, {}, body);
    await assertStopsAt(t, session, call, 1000);
    const other = session.send(stage);
    await peer.readHead();
    peer.respond(200, {}, "other");
    t.has(await other.response(), { body: "other" });
    t.equal(backend.connections.length, 1);

    // The window shrinks to -600, so only one byte of this update is room.
    session.write(control(TYPE.settings, 0, 1, SETTING.window, 400), control(TYPE.windowUpdate, 0, call.id, 601));
    await assertStopsAt(t, session, call, 1001);
    const persisted = 0x02000000;
    session.write(control(TYPE.settings, 0, 2, persisted + SETTING.window, 9, SETTING.window, 5000));
    t.equal((await call.response()).body, body);
  },

  "the connection's window is kept on 3.1": async (t, stage) => {
    const { session, call, peer } = await begin(stage, { extraWindow: 0 });
    peer.respond(200, {}, noise(100 * KB));
    await assertStopsAt(t, session, call, 64 * KB);
    session.write(control(TYPE.windowUpdate, 0, 0, 36 * KB));
    t.equal((await call.response()).body, noise(100 * KB));
  },

  "version 3 has none, either way": async (t, stage) => {
    await stage.app({ handler: echo });
    const session = await stage.connect({ version: "3" });
    const body = noise(600 * KB);
    t.ok((await session.send({ host: stage.host, method: "POST", body }).response()).body === body);
    await stage.logged({ protocol: "SPDY/3" });
  },

  "a stream that outruns its window is reset, and the connection goes on": async (t, stage) => {
    const { session, call, peer } = await begin(stage, {}, { method: "POST", streaming: true });
    peer.pause();
    const megabyte = data(call.id, 0, Buffer.alloc(MB));
    for (let sent = 0; sent < 100 && call.resetCode === undefined; sent++) await session.write(megabyte);
    t.equal(await call.wasReset(), RESET.flowControl);
    await stage.logged({ cause: "bad_frames" });
    await session.ping();
  },

  "a window that overflows resets its stream": async (t, stage) => {
    const { session, call } = await begin(stage);
    session.write(control(TYPE.windowUpdate, 0, call.id, 2 ** 31 - 1));
    t.equal(await call.wasReset(), RESET.flowControl);
  },
};

const resets = {
  ...casesFrom("an upload never looks whole after a reset with code", [0, RESET.cancel], async (t, stage, code) => {
    const { session, call, peer, received } = await begin(stage, {}, { method: "POST", streaming: true });
    session.write(data(call.id, 0, "part"), control(TYPE.reset, 0, call.id, code), data(call.id, FIN));
    await t.rejects(peer.body(received).rest(), CUT_SHORT);
    await stage.logged({ cause: "client_reset" });
    await session.ping();
    t.equal(call.resetCode, undefined, "a reset is not answered with another");
  }),

  "a response that breaks off is reset with a code that clients report": async (t, stage) => {
    const { session, call, peer } = await begin(stage);
    peer.end("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\npart\r\n");
    await t.rejects(call.response(), CUT_SHORT);
    t.equal(call.resetCode, RESET.internal);
    await session.ping();
  },

  ...casesFrom("a body of another length than stated gets 400:", ["abc", "abcde"], async (t, stage, body) => {
    const { session, call, peer } = await begin(stage, {}, { method: "POST", length: 4 });
    session.write(data(call.id, FIN, body));
    t.has(await call.response(), { status: 400 });
    t.ok((await peer.readToEnd()).length < 4);
  }),

  "frames for streams that cannot take them are answered with resets": async (t, stage) => {
    const { session, call } = await begin(stage);
    const [oneWay, unopened] = [session.newCall(), session.newCall()];
    session.write(data(call.id, 0, "late"), session.opening(oneWay.id, session.pairsFor(stage), 0x02));
    session.write(data(unopened.id, 0, "early"));
    const codes = await Promise.all([call, oneWay, unopened].map((each) => each.wasReset()));
    t.same(codes, [RESET.closed, RESET.protocol, RESET.invalid]);
  },
};

runCases(t, {
  downstreams: [SPDY_DOWNSTREAM],
  everyDownstream: { ...realClients, ...fields, ...flowControl, ...resets },
});

eachTransport(t, async (t, transport) => {
  await t.test("stopping sends GOAWAY, refuses new streams and finishes the others", async (t) => {
    const [daemon, backend] = await Promise.all([startRouter(t, { transport, certificate }), startRawBackend(t)]);
    await daemon.addRoute("a.test", backend);
    const [busy, idle] = await Promise.all([SPDY_DOWNSTREAM.connect(daemon), SPDY_DOWNSTREAM.connect(daemon)]);
    const call = busy.send({ host: "a.test" });
    const [peer] = await Promise.all([backend.accept(), idle.ping()]);
    const stopped = daemon.stop();
    t.same(await idle.goAway(), { lastStream: 0, code: GO_AWAY.ok });
    t.same(await busy.goAway(), { lastStream: call.id, code: GO_AWAY.ok });
    t.equal(await busy.send({ host: "a.test" }).wasReset(), RESET.refused);
    peer.respond(200, {}, noise(3 * MB));
    t.ok((await call.response()).body === noise(3 * MB));
    for (const session of [busy, idle]) {
      await session.wire.ended();
      session.close();
    }
    await t.resolves(stopped);
  });

  await t.test("--no-spdy leaves a client with HTTP/1.1", async (t) => {
    const [daemon, app] = await Promise.all([
      startRouter(t, { transport, certificate, flags: { "no-spdy": true } }),
      startApp(t),
    ]);
    await daemon.addRoute("a.test", app);
    const wire = await daemon.connectTls({ ALPNProtocols: ["spdy/3.1", "spdy/3", "http/1.1"] });
    t.equal(wire.socket.alpnProtocol, "http/1.1");
    wire.write("GET / HTTP/1.1\r\nHost: a.test\r\n\r\n");
    t.has(await wire.readMessage(), { status: 200 });
    wire.close();
  });
});
