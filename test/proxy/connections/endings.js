import t from "tap";
import {
  casesFrom,
  chunk,
  CLEARTEXT_DOWNSTREAMS,
  CUT_SHORT,
  formatHead,
  KB,
  MB,
  noise,
  Payload,
  runCases,
  summarize,
} from "../../../testkit/index.js";

const CHUNKED = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";

/** Leaves `peer` in the router's pool. */
async function pooled(stage) {
  const { backend, session, call, peer } = await stage.begin();
  peer.respond();
  await call.response();
  return { backend, session, peer };
}

/** Asserts that the next request is the first on a new backend connection, and is answered from there. */
async function assertFreshConnection(t, stage, backend) {
  const call = await stage.send({ target: "/next" });
  const fresh = await backend.accept();
  t.equal((await fresh.readHead()).target, "/next");
  fresh.respond(200, {}, "fresh");
  t.has(await call.response(), { status: 200, body: "fresh" });
}

const RETRIED = {
  GET: {},
  HEAD: { method: "HEAD" },
  OPTIONS: { method: "OPTIONS" },
  TRACE: { method: "TRACE" },
  "POST with Idempotency-Key": { method: "POST", fields: { "Idempotency-Key": "k1" } },
  "POST with X-Idempotency-Key": { method: "POST", fields: { "X-Idempotency-Key": "k1" } },
  "GET with a length of 0": { body: "" },
};

const NOT_RETRIED = {
  POST: { method: "POST", body: "pay" },
  "POST without a body": { method: "POST" },
  PATCH: { method: "PATCH" },
  DELETE: { method: "DELETE" },
  "GET with a body": { body: "query" },
  "POST with a key and a body": { method: "POST", fields: { "Idempotency-Key": "k1" }, body: "pay" },
};

const CUT_BODIES = {
  "before its last chunk": [CHUNKED, chunk("some"), "end"],
  "inside a chunk": [CHUNKED, "10\r\nsome", "end"],
  "inside its trailers": [CHUNKED, `${chunk("some")}0\r\nSum: 1\r\n`, "end"],
  "short of its length": ["HTTP/1.1 200 OK\r\nContent-Length: 10\r\n\r\n", "some", "end"],
  "far short of a long length": ["HTTP/1.1 200 OK\r\nContent-Length: 90000000\r\n\r\n", "some", "end"],
  "by a reset in a chunked body": [CHUNKED, chunk("some"), "reset"],
  "by a reset in a close-delimited body": ["HTTP/1.1 200 OK\r\n\r\n", "some", "reset"],
};

const NOT_REUSED = {
  "a length on an interim response":
    "HTTP/1.1 103 Hints\r\nContent-Length: 40\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok",
  "Connection: close": "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 2\r\n\r\nok",
  "HTTP/1.0": "HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\nok",
  "more bytes than its length": "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nokay",
  "a second response": "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nokHTTP/1.1 500 Oops\r\nContent-Length: 0\r\n\r\n",
};

const everyDownstream = {
  ...casesFrom("the backend is freed when the client", { cancels: true, closes: false }, async (t, stage, cancels) => {
    const { session, call, peer } = await stage.begin();
    peer.write(CHUNKED, chunk("tick"));
    await call.head();
    const ticking = setInterval(() => peer.write(chunk("tick")), 20);
    t.teardown(() => clearInterval(ticking));
    if (cancels) call.cancel();
    else session.close();
    t.ok(await peer.ended(), "an endless response is given up");
  }),

  ...casesFrom(
    "a silent backend is freed when the client",
    { cancels: true, closes: false },
    async (t, stage, cancels) => {
      const { session, call, peer, backend } = await stage.begin();
      if (cancels) call.cancel();
      else session.close();
      t.ok(await peer.ended());
      await assertFreshConnection(t, stage, backend);
    },
  ),

  async "a client that leaves a long download frees the backend"(t, stage) {
    const { call, peer } = await stage.begin();
    peer.write(formatHead("HTTP/1.1 200 OK", { "Content-Length": 2 ** 33 }), noise(MB));
    t.equal((await call.head()).fields.get("content-length"), "8589934592");
    await call.body.read(MB);
    call.cancel();
    t.ok(await peer.ended());
  },

  ...casesFrom(
    "an abandoned upload never looks whole:",
    { sized: { length: 10 }, unsized: { streaming: true } },
    async (t, stage, framing) => {
      const { session, call, peer, received } = await stage.begin({ method: "POST", ...framing });
      const body = peer.body(received);
      call.write("some");
      t.equal(await body.read(4), "some");
      session.close();
      await t.rejects(body.rest(), CUT_SHORT);
    },
  ),

  ...casesFrom(
    "a 401 during a 50 MB upload arrives whole:",
    { sized: { length: 50 * MB }, unsized: { streaming: true } },
    async (t, stage, framing) => {
      const { backend, call, peer, received } = await stage.begin({ method: "PUT", ...framing });
      new Payload().pour(50 * MB, (piece) => call.write(piece));
      await peer.body(received).read(100 * KB);
      peer.pause();
      const refusal = noise(30 * KB);
      peer.respond(401, {}, refusal);
      const response = await call.response();
      t.equal(response.status, 401);
      t.ok(response.body === refusal, "with its body");
      await assertFreshConnection(t, stage, backend);
    },
  ),

  async "a refusal arrives although the backend then closes on the rest of the upload"(t, stage) {
    const { call, peer } = await stage.begin({ method: "PUT", length: 200 * MB });
    peer.pause();
    await new Payload().pourUntilStalled(160 * MB, (piece) => call.write(piece));
    await peer.respond(413, { Connection: "close" }, "too much");
    peer.close();
    t.has(await call.response(), { status: 413, body: "too much" });
  },

  ...casesFrom(
    "a slow client gets all of 5 MB from a backend that has closed:",
    { sized: { "Content-Length": 5 * MB }, "close-delimited": {} },
    async (t, stage, framing) => {
      const { call, peer } = await stage.begin();
      const payload = new Payload();
      call.pause();
      peer.write(formatHead("HTTP/1.1 200 OK", { Connection: "close", ...framing }));
      // The backend closes as early as the kernel's buffers let it.
      await payload.pourUntilStalled(5 * MB, (piece) => peer.write(piece));
      peer.end(payload.next(5 * MB - payload.length));
      call.resume();
      await call.head();
      t.same(await summarize(() => call.body.next()), payload.summary);
    },
  ),

  ...casesFrom(
    "the client sees a failure when the backend dies",
    CUT_BODIES,
    async (t, stage, [head, body, ending]) => {
      const { call, peer } = await stage.begin();
      peer.write(head, body);
      t.equal((await call.head()).status, 200);
      t.equal(await call.body.read(4), "some");
      peer[ending]();
      await t.rejects(call.body.rest(), CUT_SHORT);
    },
  ),

  async "each request of a kept connection follows the current table"(t, stage) {
    const session = await stage.connect();
    const get = () => session.send({ host: stage.host }).response();
    const old = await stage.app({ name: "old" });
    t.equal((await get()).body, "old");
    await stage.app({ name: "new" });
    await stage.daemon.removeRoute(stage.host, old);
    t.same([(await get()).body, (await get()).body], ["new", "new"]);
    await stage.daemon.removeRoute(stage.host);
    t.equal((await get()).status, 404);
    await stage.route(old);
    t.equal((await get()).body, "old");
  },

  async "a request in flight outlives its route"(t, stage) {
    const { call, peer } = await stage.begin();
    await stage.daemon.removeRoute(stage.host);
    peer.respond(200, {}, "still here");
    t.equal((await call.response()).body, "still here");
  },

  async "one connection carries two hosts' requests"(t, stage) {
    const session = await stage.connect();
    const hosts = [`a.${stage.host}`, `b.${stage.host}`];
    for (const host of hosts) await stage.app({ uri: host, name: host });
    for (const host of [...hosts, ...hosts]) t.equal((await session.send({ host }).response()).body, host);
  },
};

const pooling = {
  async "backend connections are pooled across clients"(t, stage) {
    const { backend, peer } = await pooled(stage);
    for (const target of ["/second", "/third"]) {
      const call = await stage.send({ target });
      t.equal((await peer.readHead()).target, target);
      peer.respond(200, {}, target);
      t.equal((await call.response()).body, target);
    }
    t.equal(backend.connections.length, 1);
  },

  ...casesFrom("a pooled connection closes under it, and it is retried:", RETRIED, async (t, stage, request) => {
    const { backend, peer } = await pooled(stage);
    const call = await stage.send({ target: "/again", ...request });
    const first = await peer.readHead();
    peer.close();
    const fresh = await backend.accept();
    const second = await fresh.readHead();
    t.equal(second.line, first.line);
    const names = ({ fields }) => fields.pairs.map(([name]) => name);
    t.same(names(second), names(first), "no field is added twice");
    t.equal(second.fields.get("x-vcap-request-id"), first.fields.get("x-vcap-request-id"));
    fresh.respond(201);
    t.equal((await call.response()).status, 201);
  }),

  async "a pooled connection is reset under a GET, which is retried"(t, stage) {
    const { backend, peer } = await pooled(stage);
    const call = await stage.send();
    await peer.readHead();
    // What a kernel sends when the request meets a socket that was just closed.
    peer.reset();
    const fresh = await backend.accept();
    await fresh.readHead();
    fresh.respond(201);
    t.equal((await call.response()).status, 201);
  },

  ...casesFrom(
    "the backend reads it and closes, and it is never sent again:",
    NOT_RETRIED,
    async (t, stage, request) => {
      const { backend, peer } = await pooled(stage);
      const call = await stage.send(request);
      await peer.readMessage();
      peer.close();
      t.equal((await call.response()).status, 502);
      await assertFreshConnection(t, stage, backend);
    },
  ),

  async "a GET is not retried once its response has begun"(t, stage) {
    const { backend, peer } = await pooled(stage);
    const call = await stage.send();
    await peer.readHead();
    peer.end("HTTP/1.1 2");
    t.equal((await call.response()).status, 502);
    await assertFreshConnection(t, stage, backend);
  },

  ...casesFrom(
    "a pooled connection is dropped when its backend",
    { closes: "", "speaks unasked": "HTTP/1.1 408 Idle\r\n\r\n" },
    async (t, stage, words) => {
      const { backend, peer } = await pooled(stage);
      if (words) peer.write(words);
      else peer.end();
      await peer.ended();
      await assertFreshConnection(t, stage, backend);
    },
  ),

  ...casesFrom("a backend connection is not reused after", NOT_REUSED, async (t, stage, response) => {
    const { backend, session, call, peer } = await stage.begin();
    peer.write(response);
    t.has(await call.response(), { status: 200, body: "ok" });
    const next = session.send({ host: stage.host });
    const fresh = await backend.accept();
    await fresh.readHead();
    fresh.respond(201);
    t.equal((await next.response()).status, 201, "the client's own connection goes on");
    t.equal(await peer.readToEnd(), "");
  }),
};

t.test("endings", async (t) => runCases(t, { together: true, everyDownstream }));
t.test("the pool", async (t) => runCases(t, { downstreams: CLEARTEXT_DOWNSTREAMS, everyDownstream: pooling }));
