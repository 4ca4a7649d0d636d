import { setTimeout as sleep } from "node:timers/promises";
import t from "tap";
import {
  casesFrom,
  chunk,
  clientFrame,
  CUT_SHORT,
  eventually,
  flood,
  formatHead,
  lastChunk,
  MB,
  Payload,
  needing,
  runCases,
  serverFrame,
  startBlackHole,
  summarize,
} from "../../testkit/index.js";

// Time is the subject here, so these cases do sleep. They run side by side, and keep well clear of each deadline.
const TIMEOUT = 2000;
const GAP = TIMEOUT / 5;
const PAST = TIMEOUT * 1.5;
/** Together, the gaps outlast the timeout. */
const GAPS = 7;

const CHUNKED = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";
const UPLOADS = { sized: { length: GAPS * MB }, unsized: { streaming: true } };
const DOWNLOADS = {
  sized: [formatHead("HTTP/1.1 200 OK", { "Content-Length": 2 ** 32 }), (piece) => piece],
  chunked: [CHUNKED, chunk],
};

/** Start it before whatever starts the router's clock. The router's clock is coarse, hence the allowance. */
function stopwatch(t) {
  const start = performance.now();
  return () => t.ok(performance.now() - start > TIMEOUT * 0.85, "not before its time");
}

function assertLimit(t, { status, fields }, expectedStatus, setting) {
  t.same([status, fields.get("router2g-limit")], [expectedStatus, `timeouts.${setting}`]);
}

async function slowly(step) {
  for (let turn = 0; turn < GAPS; turn++) {
    await sleep(GAP);
    await step(turn);
  }
}

const quietTunnels = needing(
  "websockets",
  casesFrom("a quiet tunnel stays open:", { whole: false, "half-closed": true }, async (t, stage, halfClosed) => {
    const { client, peer } = await stage.tunnel();
    if (halfClosed) client.end();
    await sleep(PAST);
    peer.write(serverFrame("down"));
    t.equal(await client.read(6), serverFrame("down"));
    if (halfClosed) return;
    client.write(clientFrame("up"));
    t.equal(await peer.read(8), clientFrame("up"));
  }),
);

const requestHead = {
  async "408 for a head that stops"(t, stage) {
    const assertTime = stopwatch(t);
    const client = await stage.raw("GET / HTTP/1.1\r\n");
    assertLimit(t, await client.readMessage(), 408, "request_head");
    assertTime();
    t.equal(await client.readToEnd(), "");
  },

  async "408 for a head that drips for good"(t, stage) {
    const client = await stage.raw("GET / HTTP/1.1\r\nSlow: ");
    const dripping = setInterval(() => client.write("x"), 100);
    t.teardown(() => clearInterval(dripping));
    assertLimit(t, await client.readMessage(), 408, "request_head");
  },

  async "a connection that says nothing is closed"(t, stage) {
    const assertTime = stopwatch(t);
    t.match(await (await stage.raw()).readToEnd(), /^$|^HTTP\/1.1 408 /);
    assertTime();
  },

  async "a stalled TLS handshake is closed"(t, { daemon }) {
    const client = await daemon.connect({ port: daemon.tlsPort });
    client.write("\x16\x03\x01\x02\x00\x01");
    t.ok(await client.ended());
  },

  async "a later head has its own time, from its first byte"(t, stage) {
    const client = await stage.raw(stage.head());
    await client.readMessage();
    await sleep(PAST);
    client.write(stage.head().slice(0, 5));
    await sleep(GAP);
    client.write(stage.head().slice(5));
    t.equal((await client.readMessage()).status, 404);
  },

  async "408 for a later head that stops"(t, stage) {
    const client = await stage.raw(stage.head(), "GET /");
    await client.readMessage();
    assertLimit(t, await client.readMessage(), 408, "request_head");
  },
};

const response = {
  async "504 for a silent backend, which is not asked again"(t, stage) {
    const assertTime = stopwatch(t);
    const { call, peer, backend } = await stage.begin();
    const answer = await call.response();
    assertTime();
    assertLimit(t, answer, 504, "response");
    t.match(answer.fields.get("x-cf-routererror"), /^endpoint_failure \(.+\)$/);
    await peer.ended();
    t.equal(backend.connections.length, 1);
  },

  ...needing("websockets", {
    async "504 for an unanswered handshake"(t, stage) {
      assertLimit(t, await (await stage.beginHandshake()).call.response(), 504, "response");
    },
  }),

  ...casesFrom("a gap in the body fails the response:", DOWNLOADS, async (t, stage, [head, frame]) => {
    const { call, peer } = await stage.begin();
    const assertTime = stopwatch(t);
    peer.write(head, frame("some"));
    await t.rejects(call.response(), CUT_SHORT);
    assertTime();
    t.ok(await peer.ended());
  }),

  ...casesFrom("a slow, steady response goes on:", DOWNLOADS, async (t, stage, [head, frame]) => {
    const { call, peer } = await stage.begin();
    await sleep(GAP);
    peer.write(head);
    await call.head();
    await slowly(async () => {
      peer.write(frame("tick"));
      t.equal(await call.body.read(4), "tick");
    });
  }),

  ...casesFrom("the backend is not blamed for a client that pauses its upload:", UPLOADS, async (t, stage, framing) => {
    const { call, peer, received } = await stage.begin({ method: "PUT", ...framing });
    await sleep(PAST);
    call.write("late");
    t.equal(await peer.body(received).read(4), "late");
  }),
};

const responseUnderLoad = {
  async "504 for a backend that reads nothing"(t, stage) {
    const { call, peer } = await stage.begin({ method: "PUT", length: 400 * MB });
    peer.pause();
    flood((piece) => call.write(piece));
    assertLimit(t, await call.response(), 504, "response");
  },

  async "the backend is not blamed for a client that pauses its download"(t, stage) {
    const { call, peer } = await stage.begin();
    const payload = new Payload();
    peer.write(CHUNKED);
    await call.head();
    call.pause();
    await payload.pourUntilStalled(160 * MB, (piece) => peer.write(chunk(piece)));
    peer.write(lastChunk());
    await sleep(PAST);
    call.resume();
    t.same(await summarize(() => call.body.next()), payload.summary);
  },
};

const client = {
  ...casesFrom("408 for a gap in the body:", UPLOADS, async (t, stage, framing) => {
    const assertTime = stopwatch(t);
    const { call, peer, received } = await stage.begin({ method: "PUT", ...framing });
    call.write("some");
    assertLimit(t, await call.response(), 408, "client");
    assertTime();
    await t.rejects(peer.body(received).rest(), CUT_SHORT);
  }),

  ...casesFrom("a slow, steady upload goes on:", UPLOADS, async (t, stage, framing) => {
    const { call, peer, received } = await stage.begin({ method: "PUT", ...framing });
    const body = peer.body(received);
    await slowly(async () => {
      call.write("tick");
      t.equal(await body.read(4), "tick");
    });
  }),

  async "the client is not blamed for a slow backend"(t, stage) {
    const { call, peer } = await stage.begin();
    await sleep(PAST);
    peer.respond(201);
    t.equal((await call.response()).status, 201);
  },
};

const clientUnderLoad = {
  ...casesFrom("a client that reads nothing is cut off:", DOWNLOADS, async (t, stage, [head, frame]) => {
    const { call, peer } = await stage.begin();
    const assertTime = stopwatch(t);
    call.pause();
    peer.write(head);
    flood((piece) => peer.write(frame(piece)));
    await peer.ended();
    assertTime();
    t.has(await stage.logged(), { status: 200, phase: "response" });
  }),

  async "the client is not blamed for a backend that pauses the upload"(t, stage) {
    const { call, peer, received } = await stage.begin({ method: "PUT", streaming: true });
    const payload = new Payload();
    peer.pause();
    await payload.pourUntilStalled(160 * MB, (piece) => call.write(piece));
    call.end();
    await sleep(PAST);
    peer.resume();
    const body = peer.body(received);
    t.same(await summarize(() => body.next()), payload.summary);
  },
};

const connect = {
  async "502 for a backend that never accepts"(t, stage) {
    await stage.route(await startBlackHole(t));
    const assertTime = stopwatch(t);
    assertLimit(t, await stage.fetch(), 502, "connect");
    assertTime();
    t.has(await stage.logged(), { attempts: 3 });
  },

  async "a lone app that is slow to accept is tried again"(t, stage) {
    const hole = await startBlackHole(t);
    await stage.route(hole, stage.closedPort());
    const call = await stage.send({ method: "POST", body: "data" });
    await sleep(TIMEOUT * 1.25);
    hole.wake();
    t.has(await call.response(), { status: 200, body: "awake" });
    t.has(await stage.logged(), { attempts: 3 });
  },

  async "the next endpoint gets the request and its body"(t, stage) {
    await stage.route(await startBlackHole(t));
    const app = await stage.app();
    for (const body of ["one", "two"]) t.equal((await stage.fetch({ method: "POST", body })).status, 200);
    t.same(
      app.requests.map(({ body }) => body),
      ["one", "two"],
    );
    const { request_id: id, time } = await stage.logged({ attempts: 2 });
    const { headers } = app.requests.find((request) => request.headers["x-vcap-request-id"] === id);
    t.ok(new Date(time) - headers["x-request-start"] > TIMEOUT / 2, "X-Request-Start is when the request came");
  },
};

/** Both connections last while they are used; then `watch` gives the one that must end for being idle. */
async function assertIdleEnds(t, stage, watch) {
  const ends = await stage.beginRaw(stage.head());
  ends.peer.respond();
  await ends.client.readMessage();
  let assertTime;
  await slowly(async () => {
    ends.client.write(stage.head());
    await ends.peer.readHead();
    assertTime = stopwatch(t);
    ends.peer.respond();
    await ends.client.readMessage();
  });
  t.equal(await watch(ends).readToEnd(), "");
  assertTime();
}

const halfClosed = {
  async "a client that has half-closed waits for its response as long as any other"(t, stage) {
    const { client, peer } = await stage.beginRaw(stage.head());
    client.end();
    await eventually(() => client.unread === "HT", "two bytes of the status line");
    peer.write("HTTP/1.1 103 Early Hints\r\n\r\n");
    t.equal((await client.readHead()).line, "HTTP/1.1 103 Early Hints");
    await eventually(() => client.unread === "H", "a byte of the next");
    peer.respond(200, {}, "late");
    t.has(await client.readMessage(), { line: "HTTP/1.1 200 OK", body: "late" });
    t.equal(await client.readToEnd(), "");
  },

  ...casesFrom("a client that has left frees its backend:", { "at once": 0, later: 1 }, async (t, stage, bytes) => {
    const { client, peer } = await stage.beginRaw(stage.head());
    if (bytes > 0) client.end();
    await client.read(bytes);
    client.close();
    await peer.ended();
    t.has(await stage.logged(), { status: 499, ended_by: "client" });
  }),

  async "a backend that falls silent in its response is given up once the client has half-closed"(t, stage) {
    const { client, peer } = await stage.beginRaw(stage.head());
    const assertTime = stopwatch(t);
    client.end();
    peer.write(CHUNKED);
    await peer.ended();
    assertTime();
    t.has(await stage.logged(), { status: 200, ended_by: "client", detail: "timeouts.half_closed" });
  },

  async "a backend that keeps talking is not"(t, stage) {
    const { client, peer } = await stage.beginRaw(stage.head());
    client.end();
    await slowly((turn) => peer.write(turn === 0 ? CHUNKED : chunk("x")));
    peer.write(lastChunk());
    t.equal((await client.readMessage()).body, "x".repeat(GAPS - 1));
  },
};

/** Only the named timeouts are short, which shows that each case obeys its own. */
function withShort(names, cases) {
  const timeouts = Object.fromEntries(names.map((name) => [name, `${TIMEOUT}ms`]));
  t.test(names.join(", "), async (t) => {
    runCases(t, { settings: { timeouts: { half_closed: "1m", ...timeouts } }, concurrently: true, ...cases });
  });
}

// Cases that keep this process busy come afterwards, or they would make the others late.
withShort(["request_head", "response"], {
  everyFront: { ...response, ...quietTunnels },
  http1: requestHead,
  afterwards: { everyFront: responseUnderLoad },
});
withShort(["client", "connect", "backend_idle"], {
  everyFront: { ...client, ...quietTunnels },
  afterwards: { everyFront: { ...clientUnderLoad, ...connect } },
  http1: { "an idle backend connection is closed": (t, stage) => assertIdleEnds(t, stage, (ends) => ends.peer) },
});
withShort(["client_idle", "half_closed"], {
  everyFront: quietTunnels,
  http1: { ...halfClosed, "an idle client is closed": (t, stage) => assertIdleEnds(t, stage, (ends) => ends.client) },
});
