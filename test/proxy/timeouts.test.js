import { setTimeout as sleep } from "node:timers/promises";
import t from "tap";
import {
  casesFrom,
  chunk,
  clientFrame,
  CUT_SHORT,
  flood,
  formatHead,
  DOWNSTREAMS,
  HTTP1_DOWNSTREAMS,
  lastChunk,
  MB,
  needing,
  Payload,
  PROTOCOL_DOWNSTREAMS,
  runCases,
  serverFrame,
  startBlackHole,
  summarize,
} from "../../testkit/index.js";
import { elapse, elapseUntil, repeatFor, TIMEOUT, timeoutsOf, timesOut } from "../../testkit/clock.js";

const GAPS = 7;
const MOVED = { timeout: TIMEOUT, elapse, timesOut };
/** The addon times relayed bodies, tunnels and blocked writes by a clock that a test cannot move. Those cases run side by side. */
const REAL = {
  timeout: 2000,
  elapse: sleep,
  timesOut(t, promise) {
    const start = performance.now();
    return promise.finally(() => t.ok(performance.now() - start > REAL.timeout / 2, "not before its time"));
  },
};

const CHUNKED = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";
const sized = (length) => [formatHead("HTTP/1.1 200 OK", { "Content-Length": length }), (piece) => piece];
const SHORT = { uploads: { sized: { length: 100 } }, downloads: { sized: sized(100) } };
const UNSIZED = { uploads: { unsized: { streaming: true } }, downloads: { chunked: [CHUNKED, chunk] } };
const RELAYED = { uploads: { relayed: { length: 400 * MB } }, downloads: { relayed: sized(2 ** 32) } };

function assertLimit(t, { status, fields }, expectedStatus, setting) {
  t.same([status, fields.get("router2g-limit")], [expectedStatus, `timeouts.${setting}`]);
}

/** Together, the gaps outlast the timeout. */
async function slowly({ elapse, timeout }, step) {
  for (let turn = 0; turn < GAPS; turn++) {
    await elapse(timeout / 5);
    await step(turn);
  }
}

const quietTunnels = ({ elapse, timeout }) =>
  needing(
    "websockets",
    casesFrom("a quiet tunnel stays open:", { whole: false, "half-closed": true }, async (t, stage, halfClosed) => {
      const { client, peer } = await stage.tunnel();
      if (halfClosed) client.end();
      await elapse(timeout * 1.5);
      peer.write(serverFrame("down"));
      t.equal(await client.read(6), serverFrame("down"));
      if (halfClosed) return;
      client.write(clientFrame("up"));
      t.equal(await peer.read(8), clientFrame("up"));
    }),
  );

const requestHead = {
  async "408 for a head that stops"(t, stage) {
    const client = await stage.raw("GET / HTTP/1.1\r\n");
    assertLimit(t, await timesOut(t, client.readMessage()), 408, "request_head");
    t.equal(await client.readToEnd(), "");
  },

  async "408 for a head that drips for good"(t, stage) {
    const client = await stage.raw("GET / HTTP/1.1\r\nSlow: ");
    await repeatFor(TIMEOUT * 1.2, () => client.write("x"));
    assertLimit(t, await client.readMessage(), 408, "request_head");
  },

  async "a connection that says nothing is closed"(t, stage) {
    t.match(await timesOut(t, (await stage.raw()).readToEnd()), /^$|^HTTP\/1.1 408 /);
  },

  async "a stalled TLS handshake is closed"(t, { daemon }) {
    const client = await daemon.connect({ port: daemon.tlsPort });
    client.write("\x16\x03\x01\x02\x00\x01");
    t.ok(await timesOut(t, client.ended()));
  },

  async "a later head has its own time, from its first byte"(t, stage) {
    const client = await stage.raw(stage.head());
    await client.readMessage();
    await elapse(TIMEOUT * 1.5);
    client.write(stage.head().slice(0, 5));
    await elapse(TIMEOUT * 0.8);
    client.write(stage.head().slice(5));
    t.equal((await client.readMessage()).status, 404);
  },

  async "408 for a later head that stops"(t, stage) {
    const client = await stage.raw(stage.head(), "GET /");
    await client.readMessage();
    assertLimit(t, await timesOut(t, client.readMessage()), 408, "request_head");
  },
};

const responseHead = {
  async "504 for a silent backend, which is not asked again"(t, stage) {
    const { call, peer, backend } = await stage.begin();
    const answer = await timesOut(t, call.response());
    assertLimit(t, answer, 504, "response");
    t.match(answer.fields.get("x-cf-routererror"), /^endpoint_failure \(.+\)$/);
    await peer.ended();
    t.equal(backend.connections.length, 1);
  },

  ...needing("websockets", {
    async "504 for an unanswered handshake"(t, stage) {
      const { call } = await stage.beginHandshake();
      assertLimit(t, await timesOut(t, call.response()), 504, "response");
    },
  }),
};

const responseGaps = (time, { uploads, downloads }) => ({
  ...casesFrom("a gap in the body fails the response:", downloads, async (t, stage, [head, frame]) => {
    const { call, peer } = await stage.begin();
    peer.write(head, frame("some"));
    await t.rejects(time.timesOut(t, call.response()), CUT_SHORT);
    t.ok(await peer.ended());
  }),

  ...casesFrom("a slow, steady response goes on:", downloads, async (t, stage, [head, frame]) => {
    const { call, peer } = await stage.begin();
    await time.elapse(time.timeout / 5);
    peer.write(head);
    await call.head();
    await slowly(time, async () => {
      peer.write(frame("tick"));
      t.equal(await call.body.read(4), "tick");
    });
  }),

  ...casesFrom("the backend is not blamed for a client that pauses its upload:", uploads, async (t, stage, framing) => {
    const { call, peer, received } = await stage.begin({ method: "PUT", ...framing });
    await time.elapse(time.timeout * 1.5);
    call.write("late");
    t.equal(await peer.body(received).read(4), "late");
  }),
});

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
    await sleep(REAL.timeout * 1.5);
    call.resume();
    t.same(await summarize(() => call.body.next()), payload.summary);
  },
};

const clientGaps = (time, { uploads }) => ({
  ...casesFrom("408 for a gap in the body:", uploads, async (t, stage, framing) => {
    const { call, peer, received } = await stage.begin({ method: "PUT", ...framing });
    call.write("some");
    assertLimit(t, await time.timesOut(t, call.response()), 408, "client");
    await t.rejects(peer.body(received).rest(), CUT_SHORT);
  }),

  ...casesFrom("a slow, steady upload goes on:", uploads, async (t, stage, framing) => {
    const { call, peer, received } = await stage.begin({ method: "PUT", ...framing });
    const body = peer.body(received);
    await slowly(time, async () => {
      call.write("tick");
      t.equal(await body.read(4), "tick");
    });
  }),
});

const slowBackend = {
  async "the client is not blamed for a slow backend"(t, stage) {
    const { call, peer } = await stage.begin();
    await elapse(TIMEOUT * 1.5);
    peer.respond(201);
    t.equal((await call.response()).status, 201);
  },
};

const clientUnderLoad = {
  ...casesFrom(
    "a client that reads nothing is cut off:",
    { ...RELAYED.downloads, ...UNSIZED.downloads },
    async (t, stage, [head, frame]) => {
      const { call, peer } = await stage.begin();
      call.pause();
      peer.write(head);
      flood((piece) => peer.write(frame(piece)));
      await REAL.timesOut(t, peer.ended());
      t.has(await stage.logged(), { status: 200, phase: "response" });
    },
  ),

  async "the client is not blamed for a backend that pauses the upload"(t, stage) {
    const { call, peer, received } = await stage.begin({ method: "PUT", streaming: true });
    const payload = new Payload();
    peer.pause();
    await payload.pourUntilStalled(160 * MB, (piece) => call.write(piece));
    call.end();
    await sleep(REAL.timeout * 1.5);
    peer.resume();
    const body = peer.body(received);
    t.same(await summarize(() => body.next()), payload.summary);
  },
};

const connect = {
  async "502 for a backend that never accepts"(t, stage) {
    await stage.route(await startBlackHole(t));
    assertLimit(t, await timesOut(t, stage.fetch()), 502, "connect");
    t.has(await stage.logged(), { attempts: 3 });
  },

  async "a lone app that is slow to accept is tried again"(t, stage) {
    const hole = await startBlackHole(t);
    await stage.route(hole, stage.closedPort());
    const call = await stage.send({ method: "POST", body: "data" });
    await elapse(TIMEOUT * 1.25);
    hole.wake();
    t.has(await call.response(), { status: 200, body: "awake" });
    t.has(await stage.logged(), { attempts: 3 });
  },

  async "the next endpoint gets the request and its body"(t, stage) {
    await stage.route(await startBlackHole(t));
    const app = await stage.app();
    for (const body of ["one", "two"]) {
      const call = await stage.send({ method: "POST", body });
      await elapseUntil(() => app.requests.at(-1)?.body === body);
      t.equal((await call.response()).status, 200);
    }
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
  await slowly(MOVED, async () => {
    ends.client.write(stage.head());
    await ends.peer.readHead();
    ends.peer.respond();
    await ends.client.readMessage();
  });
  t.equal(await timesOut(t, watch(ends).readToEnd()), "");
}

const halfClosed = {
  async "a client that has half-closed waits for its response as long as any other"(t, stage) {
    const { client, peer } = await stage.beginRaw(stage.head());
    client.end();
    await elapseUntil(() => client.unread === "HT");
    t.equal(client.unread, "HT");
    peer.write("HTTP/1.1 103 Early Hints\r\n\r\n");
    t.equal((await client.readHead()).line, "HTTP/1.1 103 Early Hints");
    await elapseUntil(() => client.unread === "H");
    t.equal(client.unread, "H");
    peer.respond(200, {}, "late");
    t.has(await client.readMessage(), { line: "HTTP/1.1 200 OK", body: "late" });
    t.equal(await client.readToEnd(), "");
  },

  ...casesFrom("a client that has left frees its backend:", { "at once": 0, later: 1 }, async (t, stage, bytes) => {
    const { client, peer } = await stage.beginRaw(stage.head());
    if (bytes > 0) client.end();
    await elapseUntil(() => client.unread.length >= bytes);
    await client.read(bytes);
    client.close();
    await elapseUntil(() => peer.ending);
    await peer.ended();
    t.has(await stage.logged(), { status: 499, ended_by: "client" });
  }),

  async "a backend that falls silent in its response is given up once the client has half-closed"(t, stage) {
    const { client, peer } = await stage.beginRaw(stage.head());
    client.end();
    peer.write(CHUNKED);
    await timesOut(t, peer.ended());
    t.has(await stage.logged(), { status: 200, ended_by: "client", detail: "timeouts.half_closed" });
  },

  async "a backend that keeps talking is not"(t, stage) {
    const { client, peer } = await stage.beginRaw(stage.head());
    client.end();
    await slowly(MOVED, (turn) => peer.write(turn === 0 ? CHUNKED : chunk("x")));
    peer.write(lastChunk());
    t.equal((await client.readMessage()).body, "x".repeat(GAPS - 1));
  },
};

function withShort(names, cases) {
  const settings = { timeouts: timeoutsOf(...names), pings: { interval: "off" } };
  t.test(names.join(", "), async (t) => runCases(t, { settings, downstreams: PROTOCOL_DOWNSTREAMS, ...cases }));
}

withShort(["request_head", "response"], {
  everyDownstream: {
    ...responseHead,
    ...responseGaps(MOVED, SHORT),
    ...responseGaps(MOVED, UNSIZED),
    ...quietTunnels(MOVED),
  },
  http1: requestHead,
  downstreams: DOWNSTREAMS,
});
withShort(["client", "backend_idle"], {
  everyDownstream: {
    ...clientGaps(MOVED, SHORT),
    ...clientGaps(MOVED, UNSIZED),
    ...slowBackend,
    ...quietTunnels(MOVED),
  },
  http1: { "an idle backend connection is closed": (t, stage) => assertIdleEnds(t, stage, (ends) => ends.peer) },
});
withShort(["client_idle", "half_closed"], {
  everyDownstream: quietTunnels(MOVED),
  downstreams: DOWNSTREAMS,
  http1: { ...halfClosed, "an idle client is closed": (t, stage) => assertIdleEnds(t, stage, (ends) => ends.client) },
});
withShort(["connect"], { downstreams: [HTTP1_DOWNSTREAMS[0]], everyDownstream: connect });

// The floods come by themselves, since they keep this process busy and would make the others late.
for (const [name, gaps, floods] of [
  ["response", responseGaps, responseUnderLoad],
  ["client", clientGaps, clientUnderLoad],
]) {
  const settings = { timeouts: { ...timeoutsOf(), [name]: `${REAL.timeout}ms` } };
  const http1 = { ...gaps(REAL, RELAYED), ...quietTunnels(REAL) };
  t.test(`${name}, in real time`, async (t) => runCases(t, { settings, concurrently: true, http1 }));
  t.test(`${name}, under load`, async (t) => runCases(t, { settings, concurrently: true, everyDownstream: floods }));
}
