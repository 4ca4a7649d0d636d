import { constants } from "node:http2";
import { createServer } from "node:https";
import t from "tap";
import { WebSocketServer } from "ws";
import { register, startHttp2App, startRawHttp2Backend } from "../support/http2-backends.js";
import { HTTP2_CLEARTEXT_FRONT } from "../support/http2-client.js";
import { FRAME, frame, SETTING, uint32 } from "../support/http2-frames.js";
import { casesFrom, CUT_SHORT, HTTP1_FRONTS, KB, listen, makeCertificate, MB, noise } from "../support/index.js";
import { Payload, runCases, startApp, startRawBackend, summarize } from "../support/index.js";
import { routesOf } from "../support/operator.js";

const { NGHTTP2_CANCEL: CANCEL, NGHTTP2_REFUSED_STREAM: REFUSED, NGHTTP2_INTERNAL_ERROR: INTERNAL } = constants;
const { cert, key, caFile } = makeCertificate({ names: ["instance"] });
const identity = { cert, key, serverName: "instance" };
const CARRIERS = { cleartext: {}, TLS: { identity } };

async function announce(stage, backend) {
  await register(stage.daemon, stage.host, backend, { protocol: "http2" });
  return backend;
}

const rawBackend = async (t, stage, options) => announce(stage, await startRawHttp2Backend(t, options));
const app = async (t, stage, handler, options) => announce(stage, await startHttp2App(t, handler, options));
const times = (count, make) => Promise.all(Array.from({ length: count }, (_, index) => make(index)));
const echo = (request, response) => request.pipe(response);

/** Takes a request as far as a new raw backend. */
async function begin(t, stage, request, options) {
  const backend = await rawBackend(t, stage, options);
  const call = await stage.send(request);
  return { backend, call, stream: await backend.accept() };
}

const messages = {
  ...casesFrom("a request and its response are translated, over", CARRIERS, async (t, stage, carrier) => {
    const fields = { "X-Twice": ["a", "b"], "User-Agent": ["one", "two"], TE: "trailers", Cookie: "a=1; b=2" };
    const request = { method: "POST", target: "//a%2Fb?x=1", fields, body: "hello" };
    const { call, stream } = await begin(t, stage, request, carrier);
    t.equal((await stream.ended()).body, "hello");
    const expected = {
      ":method": "POST",
      ":scheme": carrier.identity ? "https" : "http",
      ":authority": stage.host,
      ":path": request.target,
      "content-length": "5",
      "x-twice": "a, b",
      "user-agent": "one, two",
      "x-forwarded-for": "127.0.0.1",
      te: "trailers",
      cookie: "a=1; b=2",
      host: undefined,
    };
    t.strictSame(Object.fromEntries(Object.keys(expected).map((name) => [name, stream.fields.get(name)])), expected);
    const own = { "Set-Cookie": ["a=1", "b=2"], "X-Name": "r\xc3\xa9sum\xc3\xa9" };
    stream.send(stream.head(201, own), stream.data("made", true));
    const response = await call.response();
    t.has(response, { status: 201, body: "made" });
    t.strictSame(response.fields.all("set-cookie"), own["Set-Cookie"]);
    t.equal(response.fields.get("x-name"), own["X-Name"]);
    await stage.logged({ status: 201, cause: "complete", bytes_in: 5, bytes_out: 4 });
  }),

  "interim responses pass, and so does a whole response that follows in one write": async (t, stage) => {
    const { call, stream } = await begin(t, stage, { method: "PUT", length: 2, fields: { Expect: "100-continue" } });
    stream.send(stream.head(103, { Link: "</a>" }), stream.head(100));
    t.equal((await call.nextHead()).fields.get("link"), "</a>");
    t.equal((await call.nextHead()).status, 100);
    call.write("hi");
    await stream.ended();
    stream.respond("all of it");
    t.has(await call.response(), { status: 200, body: "all of it" });
  },

  "trailers pass both ways": async (t, stage) => {
    const { call, stream } = await begin(t, stage, { method: "POST", streaming: true });
    await call.write("up");
    await call.end({ "X-Sum": "1" });
    t.equal((await stream.ended()).trailers.get("x-sum"), "1");
    stream.send(stream.head(200), stream.data("down"), stream.tail({ "X-Sum": "2" }));
    const { body, trailers } = await call.response();
    t.strictSame([stream.body, body, trailers.get("x-sum")], ["up", "down", "2"]);
  },

  "announced trailers pass after a body of stated length": async (t, stage) => {
    const { call, stream } = await begin(t, stage, { fields: { TE: "trailers" } });
    const fields = { "Content-Length": 4, Trailer: "X-Sum" };
    stream.send(stream.head(200, fields), stream.data("down"), stream.tail({ "X-Sum": "2" }));
    const { body, trailers } = await call.response();
    t.strictSame([body, trailers.get("x-sum")], ["down", "2"]);
  },

  "responses without a body keep both connections in step": async (t, stage) => {
    const backend = await rawBackend(t, stage);
    const session = await stage.connect();
    for (const [method, status, length, endsWithHead] of [
      ["HEAD", 200, "5000", true],
      ["HEAD", 200, "5000", false],
      ["GET", 204, undefined, true],
      ["GET", 204, undefined, false],
      ["GET", 304, "7", true],
      ["GET", 200, "0", false],
      ["GET", 200, "0", true],
    ]) {
      const call = session.send({ method, host: stage.host });
      const stream = await backend.accept();
      stream.send(stream.head(status, { "Content-Length": length }, endsWithHead));
      if (!endsWithHead) stream.send(stream.data("", true));
      const response = await call.response();
      t.strictSame([response.status, response.fields.get("content-length"), response.body], [status, length, ""]);
    }
    t.equal(backend.peers.length, 1);
  },

  ...casesFrom("a long body is echoed while it is sent, over", CARRIERS, async (t, stage, carrier) => {
    await app(t, stage, echo, carrier);
    const call = await stage.send({ method: "POST", length: 6 * MB });
    const sent = new Payload().pour(6 * MB, (piece) => call.write(piece));
    await call.head();
    t.strictSame(await summarize(() => call.body.next()), await sent);
  }),

  ...casesFrom(
    "a slow client gets every byte after the backend has closed, over",
    CARRIERS,
    async (t, stage, carrier) => {
      const body = noise(240 * KB);
      const { call, stream } = await begin(t, stage, {}, carrier);
      call.pause();
      const pieces = Array.from({ length: 15 }, (_, at) => stream.data(body.slice(at * 16 * KB, (at + 1) * 16 * KB)));
      stream.send(stream.head(200), ...pieces, stream.tail({ "X-Sum": "1" }), stream.peer.goAway(stream.id));
      stream.peer.socket.end();
      await stream.peer.closed();
      call.resume();
      const response = await call.response();
      t.ok(response.body === body);
      t.equal(response.trailers.get("x-sum"), "1");
    },
  ),

  "a malformed response gets 502, and the connection goes on": async (t, stage) => {
    const { call, stream, backend } = await begin(t, stage);
    stream.send(stream.head(200, { "Transfer-Encoding": "chunked" }), stream.data("x", true));
    t.equal((await call.response()).status, 502);
    await stage.logged({ cause: "bad_response" });
    const next = await stage.send();
    (await backend.accept()).respond("fine");
    t.equal((await next.response()).body, "fine");
    t.equal(backend.peers.length, 1);
  },
};

const CUTS = {
  "a reset with NO_ERROR": (stream) => stream.send(stream.reset(0)),
  "a reset with CANCEL": (stream) => stream.send(stream.reset(CANCEL)),
  "a reset with REFUSED_STREAM": (stream) => stream.send(stream.reset(REFUSED)),
  "a GOAWAY with an error": (stream) => stream.send(stream.peer.goAway(stream.id, INTERNAL)),
  "a GOAWAY and a FIN": (stream) => stream.peer.socket.end(stream.peer.goAway(stream.id)),
  "a FIN inside the last frame": (stream) => stream.peer.socket.end(stream.data("rest", true).subarray(0, -1)),
  "a reset of the connection": (stream) => stream.peer.socket.resetAndDestroy(),
  "malformed trailers": (stream) => stream.send(stream.tail({ ":status": 200 })),
};

const endings = {
  ...casesFrom("a response is seen to be cut by", CUTS, async (t, stage, cut) => {
    const { call, stream } = await begin(t, stage);
    stream.send(stream.head(200), stream.data("part"));
    await call.head();
    t.equal(await call.body.read(4), "part");
    cut(stream);
    await t.rejects(call.body.rest(), CUT_SHORT);
    await stage.logged({ cause: "response_cut_short" });
  }),

  "a response that ends short of its length is seen to be cut": async (t, stage) => {
    const { call, stream } = await begin(t, stage);
    stream.send(stream.head(200, { "Content-Length": 9, Trailer: "X-Sum" }));
    await call.head();
    stream.send(stream.data("part", true));
    await t.rejects(call.body.rest(), CUT_SHORT);
  },

  ...casesFrom("an upload is seen to be cut by a client's reset with code", [0, CANCEL], async (t, stage, code) => {
    const { call, stream } = await begin(t, stage, { method: "POST", streaming: true });
    await call.write("part");
    await stream.until(({ body }) => body === "part");
    call.cancel(code);
    t.equal(await stream.wasReset(), CANCEL);
    t.notOk(stream.hasEnded);
  }),

  "a client that leaves cancels its stream and no other": async (t, stage) => {
    const { call, stream, backend } = await begin(t, stage);
    const other = await stage.send();
    const otherStream = await backend.accept();
    stream.send(stream.head(200), stream.data("endless"));
    await call.head();
    call.cancel();
    t.equal(await stream.wasReset(), CANCEL);
    otherStream.respond("unharmed");
    t.equal((await other.response()).body, "unharmed");
  },

  ...casesFrom("an upload gets its early 401", { "with a reset": true, alone: false }, async (t, stage, resets) => {
    const { call, stream } = await begin(t, stage, { method: "POST", length: 50 * MB });
    call.write(noise(200 * KB));
    await stream.until(({ body }) => body.length > 0);
    stream.send(stream.head(401), stream.data("who?", true), ...(resets ? [stream.reset(0)] : []));
    t.has(await call.response(), { status: 401, body: "who?" });
    if (!resets) t.equal(await stream.wasReset(), CANCEL);
    t.notOk(stream.hasEnded);
  }),

  "a backend that accepts early still gets the whole upload": async (t, stage) => {
    const body = noise(70 * KB);
    const { call, stream } = await begin(t, stage, { method: "POST", length: body.length });
    stream.respond("go on", 202);
    t.equal((await call.response()).status, 202);
    call.write(body);
    await stream.until(({ body }) => body.length === 65_535);
    stream.send(...[0, stream.id].map((id) => frame(FRAME.windowUpdate, 0, id, uint32(MB))));
    t.ok((await stream.ended()).body === body);
  },

  "a backend that accepts early and then resets ends the exchange": async (t, stage) => {
    const { call, stream } = await begin(t, stage, { method: "POST", length: MB });
    stream.send(stream.head(204, {}, true));
    t.equal((await call.response()).status, 204);
    stream.send(stream.reset(0));
    await stage.logged({ status: 204, cause: "upload_cut_short" });
  },
};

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
    await rawBackend(t, stage, { onStream });
    const bodies = await times(20, async (index) => (await stage.fetch({ method: "POST", body: `${index}` })).body);
    t.strictSame(bodies, await times(20, String));
  },

  "a backend that refuses everything gives way to another, or to 502": async (t, stage) => {
    await rawBackend(t, stage, { onStream: REFUSALS.REFUSED_STREAM });
    t.equal((await stage.fetch()).status, 502);
    await app(t, stage, echo);
    for (const body of ["one", "two"]) t.equal((await stage.fetch({ method: "POST", body })).body, body);
  },
};

const pooling = {
  ...casesFrom("many requests share one connection, over", CARRIERS, async (t, stage, carrier) => {
    const backend = await rawBackend(t, stage, carrier);
    const responses = times(20, (index) => stage.fetch({ target: `/${index}` }));
    for (const stream of (await times(20, backend.accept)).reverse()) stream.respond(stream.fields.get(":path"));
    t.strictSame(
      (await responses).map(({ body }) => body),
      await times(20, (index) => `/${index}`),
    );
    t.equal(backend.peers.length, 1);
  }),

  "the backend's stream limit opens more connections": async (t, stage) => {
    const backend = await rawBackend(t, stage, { settings: { [SETTING.streams]: 3 } });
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
    const { server } = await app(t, stage, answer, { identity, allowHTTP1: true });
    new WebSocketServer({ server }).on("connection", (socket, request) => socket.send(request.httpVersion));
    t.equal((await stage.fetch()).body, "2.0");
    const tunnel = await (await stage.connect()).openWebSocket({ host: stage.host }).tunnel();
    t.equal(await tunnel.read(5), "\x81\x031.1");
  },

  "a WebSocket does not unseat a backend that speaks only HTTP/2": async (t, stage) => {
    await rawBackend(t, stage, { identity, onStream: (stream) => stream.respond("here") });
    const { status } = await (await stage.connect()).openWebSocket({ host: stage.host }).response();
    t.equal(status, 525);
    await stage.logged({ status });
    t.equal((await routesOf(stage.daemon))[stage.host]?.length, 1);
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

  "cancelled streams are spread over connections": async (t, stage) => {
    const backend = await rawBackend(t, stage);
    for (let count = 0; count < 70; count++) {
      const call = await stage.send();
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

const pace = {
  "a client that does not read holds the backend back, and no other stream": async (t, stage) => {
    const payload = new Payload();
    let onStalled;
    const stalled = new Promise((resolve) => (onStalled = resolve));
    await app(t, stage, async ({ url }, response) => {
      if (url === "/") {
        const write = (piece) => new Promise((resolve) => response.write(piece, (error) => resolve(!error)));
        onStalled(await payload.pourUntilStalled(64 * MB, write));
      }
      response.end();
    });
    const call = await stage.send();
    call.pause();
    t.ok(await stalled);
    t.equal((await stage.fetch({ target: "/other" })).status, 200);
    call.resume();
    await call.head();
    t.strictSame(await summarize(() => call.body.next()), payload.summary);
  },

  "a backend that does not read holds the client back": async (t, stage) => {
    let onRequest;
    const arrived = new Promise((resolve) => (onRequest = resolve));
    await app(t, stage, (request, response) => onRequest({ request, response }));
    const call = await stage.send({ method: "POST", streaming: true });
    const payload = new Payload();
    t.ok(await payload.pourUntilStalled(64 * MB, (piece) => call.write(piece)));
    call.end();
    const { request, response } = await arrived;
    const pieces = request[Symbol.asyncIterator]();
    t.strictSame(await summarize(async () => (await pieces.next()).value), payload.summary);
    response.end();
    t.equal((await call.response()).status, 200);
  },
};

const fronts = [HTTP1_FRONTS[0], HTTP2_CLEARTEXT_FRONT];
const settings = { http2_websockets: true, backend_tls: { ca: caFile } };

runCases(t, {
  fronts,
  settings: { ...settings, timeouts: { connect: "20s" } },
  everyFront: { ...messages, ...endings, ...retries, ...pooling, ...pace },
});

runCases(t, {
  fronts,
  concurrently: true,
  settings: { ...settings, timeouts: { connect: "1s", response: "1s", backend_idle: "200ms" } },
  everyFront: {
    "an idle connection closes": async (t, stage) => {
      const { call, stream } = await begin(t, stage);
      stream.respond("done");
      t.equal((await call.response()).body, "done");
      await stream.peer.closed();
    },

    "a backend that sends no settings is timed as a connection": async (t, stage) => {
      const backend = await announce(stage, await startRawBackend(t));
      t.equal((await stage.fetch()).fields.get("router2g-limit"), "timeouts.connect");
      t.ok(await (await backend.accept()).ended());
    },

    "a silent backend gets 504, and its connection no more requests": async (t, stage) => {
      const backend = await rawBackend(t, stage);
      // An upload that is still coming keeps the connection from being idle.
      const upload = await stage.send({ method: "POST", streaming: true });
      await backend.accept();
      await upload.write("more");
      const call = await stage.send();
      const stream = await backend.accept();
      t.equal((await call.response()).status, 504);
      t.equal(await stream.wasReset(), CANCEL);
      await stage.send();
      t.not((await backend.accept()).peer, stream.peer);
    },

    "a gap in a body cuts it": async (t, stage) => {
      const { call, stream } = await begin(t, stage);
      stream.send(stream.head(200), stream.data("part"));
      await t.rejects(call.response(), CUT_SHORT);
      t.equal(await stream.wasReset(), CANCEL);
    },
  },
});
