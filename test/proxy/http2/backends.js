import { constants } from "node:http2";
import t from "tap";
import { HTTP2_CLEARTEXT_DOWNSTREAM } from "../../../testkit/http2-client.js";
import { FRAME, frame, uint32 } from "../../../testkit/http2-frames.js";
import { begin, CARRIERS, echo, http2App, rawHttp2Backend, settings } from "../../../testkit/http2-stage.js";
import {
  casesFrom,
  CUT_SHORT,
  HTTP1_DOWNSTREAMS,
  KB,
  MB,
  noise,
  Payload,
  runCases,
  summarize,
} from "../../../testkit/index.js";

const { NGHTTP2_CANCEL: CANCEL, NGHTTP2_REFUSED_STREAM: REFUSED, NGHTTP2_INTERNAL_ERROR: INTERNAL } = constants;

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
    const backend = await rawHttp2Backend(t, stage);
    const session = await stage.connect();
    for (const [method, status, length, endsWithHead] of [
      ["HEAD", 200, "5000", true],
      ["HEAD", 200, "5000", false],
      ["GET", 204, undefined, true],
      ["OPTIONS", 204, "0", true],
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
      const passed = status === 204 ? undefined : length;
      t.strictSame([response.status, response.fields.get("content-length"), response.body], [status, passed, ""]);
    }
    t.equal(backend.peers.length, 1);
  },

  ...casesFrom("a long body is echoed while it is sent, over", CARRIERS, async (t, stage, carrier) => {
    await http2App(t, stage, echo, carrier);
    const call = await stage.send({ method: "POST", length: 2 * MB });
    const sent = new Payload().pour(2 * MB, (piece) => call.write(piece));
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
    const backend = await rawHttp2Backend(t, stage);
    for (const [status, fields] of [
      [200, { "Transfer-Encoding": "chunked" }],
      [200, { "Content-Encoding": " gzip" }],
      [200, { "Set-Cookie": "a=1\r\nX-Other: 2" }],
      [200, { "X-Long": ["a".repeat(40 * KB), "b".repeat(40 * KB)] }],
      [101, {}],
    ]) {
      const call = await stage.send();
      const stream = await backend.accept();
      stream.send(stream.head(status, fields), stream.data("x", true));
      t.equal((await call.response()).status, 502, `${status} ${Object.keys(fields)}`);
    }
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
  "a malformed field in the trailers": (stream) => stream.send(stream.tail({ "X-Sum": "1\0" })),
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
    t.match((await stage.logged()).cause, /^(response_cut_short|bad_response)$/);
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

  "a backend that breaks the protocol loses that connection at once": async (t, stage) => {
    const backend = await rawHttp2Backend(t, stage);
    const call = await stage.send({ method: "POST", body: "once" });
    (await backend.accept()).send(frame(FRAME.ping, 0, 0, "short"));
    t.equal((await call.response()).status, 502);
    const next = await stage.send();
    (await backend.accept()).respond("fresh");
    t.strictSame([(await next.response()).body, backend.peers.length], ["fresh", 2]);
  },

  "a backend that accepts early and then resets ends the exchange": async (t, stage) => {
    const { call, stream } = await begin(t, stage, { method: "POST", length: MB });
    stream.send(stream.head(204, {}, true));
    t.equal((await call.response()).status, 204);
    stream.send(stream.reset(0));
    await stage.logged({ status: 204, cause: "upload_cut_short" });
  },
};

const pace = {
  "a client that does not read holds the backend back, and no other stream": async (t, stage) => {
    const payload = new Payload();
    let onStalled;
    const stalled = new Promise((resolve) => (onStalled = resolve));
    await http2App(t, stage, async ({ url }, response) => {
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
    await http2App(t, stage, (request, response) => onRequest({ request, response }));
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

runCases(t, {
  downstreams: [HTTP1_DOWNSTREAMS[0], HTTP2_CLEARTEXT_DOWNSTREAM],
  settings: { ...settings, timeouts: { connect: "20s" } },
  everyDownstream: { ...messages, ...endings, ...pace },
});
