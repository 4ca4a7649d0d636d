import { constants } from "node:http2";
import { createServer } from "node:https";
import t from "tap";
import { WebSocketServer } from "ws";
import { HTTP2_CLEARTEXT_DOWNSTREAM } from "../../../testkit/http2-client.js";
import { FRAME, frame, SETTING, uint32 } from "../../../testkit/http2-frames.js";
import { announce, begin, CARRIERS, echo, http2App, identity, rawHttp2Backend } from "../../../testkit/http2-stage.js";
import { settings, times } from "../../../testkit/http2-stage.js";
import {
  casesFrom,
  CUT_SHORT,
  KB,
  listen,
  MB,
  noise,
  runCases,
  startApp,
  startRawBackend,
} from "../../../testkit/index.js";
import { timeoutsOf, timesOut } from "../../../testkit/clock.js";

const { NGHTTP2_CANCEL: CANCEL, NGHTTP2_REFUSED_STREAM: REFUSED, NGHTTP2_INTERNAL_ERROR: INTERNAL } = constants;

const REFUSALS = {
  REFUSED_STREAM: (stream) => stream.send(stream.reset(REFUSED)),
  GOAWAY: (stream) => stream.send(stream.peer.goAway(stream.id - 2)),
  "GOAWAY with an error": (stream) => stream.send(stream.peer.goAway(stream.id - 2, INTERNAL)),
};

/** A raw backend, with a connection that has served a request. */
async function warmBackend(t, stage) {
  const { backend, call, stream } = await begin(t, stage);
  stream.respond("warm");
  await call.response();
  return backend;
}

const retries = {
  ...casesFrom("a POST is sent again, whole, after", REFUSALS, async (t, stage, refuse) => {
    const backend = await warmBackend(t, stage);
    const body = noise(40 * KB);
    const call = await stage.send({ method: "POST", body });
    refuse(await (await backend.accept()).ended());
    const again = await (await backend.accept()).ended();
    t.ok(again.body === body);
    again.respond("done");
    t.equal((await call.response()).body, "done");
    await backend.peers[0].closed();
  }),

  "a refused POST whose body is too long to hold gets 502": async (t, stage) => {
    const backend = await warmBackend(t, stage);
    const call = await stage.send({ method: "POST", body: noise(100 * KB) });
    const stream = await backend.accept();
    stream.send(...[0, stream.id].map((id) => frame(FRAME.windowUpdate, 0, id, uint32(MB))));
    REFUSALS.GOAWAY(await stream.ended());
    t.equal((await call.response()).status, 502);
    await stage.logged({ cause: "backend_refused_stream" });
  },

  "when a connection dies, its GET is sent again and its POST is not": async (t, stage) => {
    const backend = await warmBackend(t, stage);
    const [get, post] = [await stage.send(), await stage.send({ method: "POST", body: "once" })];
    await times(2, () => backend.accept());
    backend.peers[0].socket.destroy();
    t.equal((await post.response()).status, 502);
    (await backend.accept()).respond("again");
    t.equal((await get.response()).body, "again");
    t.equal(backend.peers[1].streams.size, 1);
  },

  "a backend that takes three requests on a connection loses none": async (t, stage) => {
    const onStream = async (stream) => {
      if (stream.id === 5) stream.send(stream.peer.goAway(5));
      if (stream.id <= 5) stream.respond((await stream.ended()).body);
    };
    await rawHttp2Backend(t, stage, { onStream });
    const bodies = await times(20, async (index) => (await stage.fetch({ method: "POST", body: `${index}` })).body);
    t.strictSame(bodies, await times(20, String));
  },

  "a backend that refuses everything gives way to another, or to 502": async (t, stage) => {
    await rawHttp2Backend(t, stage, { onStream: REFUSALS.REFUSED_STREAM });
    t.equal((await stage.fetch()).status, 502);
    await http2App(t, stage, echo);
    for (const body of ["one", "two"]) t.equal((await stage.fetch({ method: "POST", body })).body, body);
  },

  async "a lone backend that refuses a connection's first stream is asked again"(t, stage) {
    let refusals = 2;
    const onStream = (stream) => (refusals-- > 0 ? REFUSALS.REFUSED_STREAM(stream) : stream.respond("at last"));
    await rawHttp2Backend(t, stage, { onStream });
    t.equal((await stage.fetch()).body, "at last");
  },
};

const pooling = {
  ...casesFrom("many requests share one connection, over", CARRIERS, async (t, stage, carrier) => {
    const backend = await rawHttp2Backend(t, stage, carrier);
    const responses = times(20, (index) => stage.fetch({ target: `/${index}` }));
    for (const stream of (await times(20, backend.accept)).reverse()) stream.respond(stream.fields.get(":path"));
    t.strictSame(
      (await responses).map(({ body }) => body),
      await times(20, (index) => `/${index}`),
    );
    t.equal(backend.peers.length, 1);
  }),

  "the backend's stream limit opens more connections": async (t, stage) => {
    const backend = await rawHttp2Backend(t, stage, { settings: { [SETTING.streams]: 3 } });
    const responses = times(12, () => stage.fetch());
    for (const stream of await times(12, backend.accept)) stream.respond("ok");
    t.ok((await responses).every(({ body }) => body === "ok"));
    t.strictSame(
      backend.peers.map(({ streams }) => streams.size),
      [3, 3, 3, 3],
    );
  },

  "a TLS backend that chooses HTTP/1.1 is spoken to in it, WebSockets too": async (t, stage) => {
    const server = createServer(identity, (request, response) => response.end(request.httpVersion));
    new WebSocketServer({ server });
    await announce(stage, { ...(await listen(t, server, {})), serverName: identity.serverName });
    t.strictSame(await times(4, async () => (await stage.fetch()).body), Array(4).fill("1.1"));
    t.ok(await (await stage.connect()).openWebSocket({ host: stage.host }).tunnel());
  },

  "a WebSocket goes by HTTP/1.1 to a backend that speaks both": async (t, stage) => {
    const answer = (request, response) => response.end(request.httpVersion);
    const { server } = await http2App(t, stage, answer, { identity, allowHTTP1: true });
    new WebSocketServer({ server }).on("connection", (socket, request) => socket.send(request.httpVersion));
    t.equal((await stage.fetch()).body, "2.0");
    const tunnel = await (await stage.connect()).openWebSocket({ host: stage.host }).tunnel();
    t.equal(await tunnel.read(5), "\x81\x031.1");
  },

  "a WebSocket does not unseat a backend that speaks only HTTP/2": async (t, stage) => {
    await rawHttp2Backend(t, stage, { identity, onStream: (stream) => stream.respond("here") });
    const { status } = await (await stage.connect()).openWebSocket({ host: stage.host }).response();
    t.equal(status, 525);
    await stage.logged({ status });
    t.equal((await stage.daemon.control.call("routes", {}))[stage.host]?.length, 1);
    t.equal((await stage.fetch()).body, "here");
  },

  ...casesFrom(
    "a cleartext backend without HTTP/2 is named as such:",
    {
      "node:http": (t) => startApp(t),
      "a page with no head": (t) => startRawBackend(t, { onConnection: (wire) => wire.write("<!DOCTYPE HTML>") }),
    },
    async (t, stage, start) => {
      await announce(stage, await start(t));
      const { status, fields } = await stage.fetch();
      t.strictSame([status, fields.get("x-cf-routererror")], [502, "endpoint_failure (it does not speak HTTP/2)"]);
    },
  ),

  "a backend that ends its connection at a long head fails no other request": async (t, stage) => {
    const { backend, call, stream } = await begin(t, stage, { method: "POST", body: "once" });
    const long = await stage.send({ method: "POST", body: "long", target: `/${"a".repeat(9 * KB)}` });
    const { id, peer } = await backend.accept();
    peer.socket.end(peer.goAway(id, constants.NGHTTP2_ENHANCE_YOUR_CALM));
    t.equal((await long.response()).status, 502);
    stream.respond("unharmed");
    t.equal((await call.response()).body, "unharmed");
  },

  "cancelled streams are spread over connections": async (t, stage) => {
    const backend = await rawHttp2Backend(t, stage);
    const session = await stage.connect();
    for (let count = 0; count < 70; count++) {
      const call = session.send(stage);
      const stream = await backend.accept();
      call.cancel();
      await stream.wasReset();
    }
    t.strictSame(
      backend.peers.map(({ streams }) => streams.size),
      [64, 6],
    );
  },
};

const timeouts = {
  "an idle connection closes": async (t, stage) => {
    const { call, stream } = await begin(t, stage);
    stream.respond("done");
    t.equal((await call.response()).body, "done");
    await timesOut(t, stream.peer.closed());
  },

  "a backend that sends no settings is timed as a connection": async (t, stage) => {
    const backend = await announce(stage, await startRawBackend(t));
    t.equal((await timesOut(t, stage.fetch())).fields.get("router2g-limit"), "timeouts.connect");
    t.ok(await (await backend.accept()).ended());
  },

  "so is a TLS handshake that stalls": async (t, stage) => {
    const backend = await announce(stage, { ...(await startRawBackend(t)), serverName: identity.serverName });
    t.equal((await timesOut(t, stage.fetch())).fields.get("router2g-limit"), "timeouts.connect");
    t.ok(await (await backend.accept()).ended());
  },

  "a silent backend gets 504, and its connection no more requests": async (t, stage) => {
    const backend = await rawHttp2Backend(t, stage);
    // An upload that is still coming keeps the connection from being idle.
    const upload = await stage.send({ method: "POST", streaming: true });
    await backend.accept();
    await upload.write("more");
    const call = await stage.send();
    const stream = await backend.accept();
    t.equal((await timesOut(t, call.response())).status, 504);
    t.equal(await stream.wasReset(), CANCEL);
    await stage.send();
    t.not((await backend.accept()).peer, stream.peer);
  },

  "a gap in a body cuts it": async (t, stage) => {
    const { call, stream } = await begin(t, stage);
    stream.send(stream.head(200), stream.data("part"));
    await t.rejects(timesOut(t, call.response()), CUT_SHORT);
    t.equal(await stream.wasReset(), CANCEL);
  },
};

const downstreams = [HTTP2_CLEARTEXT_DOWNSTREAM];

runCases(t, {
  downstreams,
  settings: { ...settings, timeouts: { connect: "20s" } },
  everyDownstream: { ...retries, ...pooling },
});

runCases(t, {
  downstreams,
  settings: { ...settings, timeouts: timeoutsOf("connect", "response", "backend_idle") },
  everyDownstream: timeouts,
});
