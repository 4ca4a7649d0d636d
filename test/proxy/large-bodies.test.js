import t from "tap";
import {
  casesFrom,
  chunk,
  formatHead,
  lastChunk,
  MB,
  Payload,
  needing,
  runCases,
  summarize,
} from "../../testkit/index.js";

const SIZE = 2 * MB + 5;
/** Well above what the kernel's buffers on both hops can hold. */
const ENDLESS = 160 * MB;

const REQUESTS = { sized: (length) => ({ length }), unsized: () => ({ streaming: true }) };

/** Each begins a response on `peer`, and says how to send a piece and how to finish. */
const RESPONSES = {
  sized(peer, length) {
    peer.write(formatHead("HTTP/1.1 200 OK", { "Content-Length": length }));
    return { write: (piece) => peer.write(piece), end() {} };
  },
  chunked(peer) {
    peer.write(formatHead("HTTP/1.1 200 OK", { "Transfer-Encoding": "chunked" }));
    return { write: (piece) => peer.write(chunk(piece)), end: () => peer.write(lastChunk()) };
  },
  "close-delimited"(peer) {
    peer.write(formatHead("HTTP/1.1 200 OK"));
    return { write: (piece) => peer.write(piece), end: () => peer.end() };
  },
};

async function pour(sink, size, seed) {
  const sent = await new Payload(seed).pour(size, (piece) => sink.write(piece));
  sink.end();
  return sent;
}

async function assertTransfers(t, sink, body, seed) {
  const [sent, received] = await Promise.all([pour(sink, SIZE, seed), summarize(() => body.next())]);
  t.same(received, { length: SIZE, digest: sent.digest });
}

async function assertStallsAndRecovers(t, sink, reader, body) {
  const payload = new Payload();
  reader.pause();
  t.ok(await payload.pourUntilStalled(ENDLESS, (piece) => sink.write(piece)), "the sender is stopped");
  reader.resume();
  let left = payload.length;
  const next = async () => {
    const piece = left > 0 && (await body.next());
    left -= piece?.length ?? 0;
    return piece;
  };
  t.same(await summarize(next), payload.summary, "and nothing is lost");
}

const everyDownstream = {
  ...casesFrom("a download arrives intact:", RESPONSES, async (t, stage, begin) => {
    const { session, call, peer, backend } = await stage.begin();
    const sink = begin(peer, SIZE);
    await call.head();
    await assertTransfers(t, sink, call.body);

    const next = session.send({ host: stage.host });
    const nextPeer = begin === RESPONSES["close-delimited"] ? await backend.accept() : peer;
    await nextPeer.readHead();
    nextPeer.respond(201);
    t.equal((await next.response()).status, 201, "the connections are still in step");
  }),

  ...casesFrom("an upload arrives intact:", REQUESTS, async (t, stage, framing) => {
    const { session, call, peer, received } = await stage.begin({ method: "PUT", ...framing(SIZE) });
    await assertTransfers(t, call, peer.body(received));
    peer.respond(201);
    t.equal((await call.response()).status, 201);
    session.send({ host: stage.host, target: "/next" });
    t.equal((await peer.readHead()).target, "/next", "the connections are still in step");
  }),

  ...casesFrom(
    "both at once:",
    { sized: ["sized", "sized"], unsized: ["unsized", "chunked"] },
    async (t, stage, [up, down]) => {
      const { call, peer, received } = await stage.begin({ method: "PUT", ...REQUESTS[up](SIZE) });
      const sink = RESPONSES[down](peer, SIZE);
      await call.head();
      const payload = new Payload(2);
      const download = summarize(() => call.body.next());
      await Promise.all([assertTransfers(t, call, peer.body(received), 1), payload.pour(SIZE - 1, sink.write)]);
      // The response ends last, since its end is the end of the exchange.
      sink.write(payload.next(1));
      sink.end();
      t.same(await download, payload.summary);
    },
  ),

  ...casesFrom("a client that reads nothing stops the backend:", RESPONSES, async (t, stage, begin) => {
    const { call, peer } = await stage.begin();
    const sink = begin(peer, 2 * ENDLESS);
    await call.head();
    await assertStallsAndRecovers(t, sink, call, call.body);
  }),

  ...casesFrom("a backend that reads nothing stops the client:", REQUESTS, async (t, stage, framing) => {
    const { call, peer, received } = await stage.begin({ method: "PUT", ...framing(2 * ENDLESS) });
    await assertStallsAndRecovers(t, call, peer, peer.body(received));
  }),

  ...needing("interim", {
    async "a client that reads nothing stops a flood of interim responses"(t, stage) {
      const { call, peer } = await stage.begin();
      const batch = formatHead("HTTP/1.1 103 Early Hints", { Link: "l".repeat(4096) }).repeat(64);
      call.pause();
      const stopped = new Payload().pourUntilStalled(ENDLESS, () => peer.write(batch));
      t.ok(await stopped.catch(() => peer.ended()), "the backend is stopped or cut off");
    },
  }),

  ...casesFrom("an upload that was accepted early still arrives:", REQUESTS, async (t, stage, framing) => {
    const { call, peer, received } = await stage.begin({ method: "PUT", ...framing(SIZE) });
    peer.respond(202);
    t.equal((await call.response()).status, 202);
    await assertTransfers(t, call, peer.body(received));
  }),

  ...casesFrom("a client is seen to leave an upload that is stopped:", REQUESTS, async (t, stage, framing) => {
    const { call, peer } = await stage.begin({ method: "PUT", ...framing(2 * ENDLESS) });
    peer.pause();
    await new Payload().pourUntilStalled(ENDLESS, (piece) => call.write(piece));
    call.cancel();
    t.has(await stage.logged(), { status: 499, ended_by: "client" });
  }),

  async "eight downloads at once do not mix"(t, stage) {
    const backend = await stage.backend();
    const transfers = [];
    for (let seed = 0; seed < 8; seed++) {
      const call = await stage.send();
      const peer = await backend.accept();
      await peer.readHead();
      const sink = Object.values(RESPONSES)[seed % 3](peer, MB + 5);
      await call.head();
      transfers.push(() => Promise.all([pour(sink, MB + 5, seed), summarize(() => call.body.next())]));
    }
    for (const [sent, received] of await Promise.all(transfers.map((start) => start()))) t.same(received, sent);
  },
};

const http1 = {
  async "the request behind a long body in the same write is not taken for that body"(t, stage) {
    const payload = new Payload();
    const head = stage.head("PUT / HTTP/1.1", { "Content-Length": 3 * MB });
    await stage.app({ uri: `next.${stage.host}`, name: "next" });
    const next = stage.head("GET / HTTP/1.1", { Host: `next.${stage.host}` });
    const { client, peer, received } = await stage.beginRaw(head, payload.next(3 * MB), next);
    const body = peer.body(received);
    t.same(await summarize(() => body.next()), payload.summary);
    peer.respond(201);
    t.same([(await client.readMessage()).status, (await client.readMessage()).body], [201, "next"]);
    t.equal(peer.unread, "");
  },

  async "bytes past a long response's length are not relayed"(t, stage) {
    const payload = new Payload();
    const { client, peer } = await stage.beginRaw(stage.head("GET / HTTP/1.1", { Connection: "close" }));
    peer.write(formatHead("HTTP/1.1 200 OK", { "Content-Length": 3 * MB }), payload.next(3 * MB), "stray");
    await client.readHead();
    t.same(await summarize(() => client.readSome()), payload.summary);
  },

  async "bytes past a long response's length never answer the next request"(t, stage) {
    const { client, peer, backend } = await stage.beginRaw(stage.head(), stage.head("GET /next HTTP/1.1"));
    const body = "x".repeat(40_000);
    peer.write(formatHead("HTTP/1.1 200 OK", { "Content-Length": body.length + 1 }), "x");
    await client.readHead();
    await client.read(1);
    peer.write(body, formatHead("HTTP/1.1 200 OK", { "Content-Length": 5 }), "stray");
    t.equal(await client.read(body.length), body);
    const fresh = await backend.accept();
    await fresh.readHead();
    fresh.respond(200, {}, "next");
    t.equal((await client.readMessage()).body, "next");
  },

  async "a backend that refused an upload which was sent whole is not asked again on that connection"(t, stage) {
    const head = stage.head("PUT / HTTP/1.1", { "Content-Length": 20_000 });
    const { client, peer, backend, received } = await stage.beginRaw(head, "x".repeat(20_000));
    await peer.body(received).rest();
    peer.respond(401);
    t.equal((await client.readMessage()).status, 401);
    client.write(stage.head());
    t.match((await (await backend.accept()).readHead()).line, /^GET /);
  },

  async "an early 200 from a backend that closes tells the client that its connection ends"(t, stage) {
    const { client, peer } = await stage.beginRaw(stage.head("PUT / HTTP/1.1", { "Content-Length": 3 * MB }), "x");
    peer.respond(200, { Connection: "close" });
    t.equal((await client.readMessage()).fields.get("connection"), "close");
  },

  ...casesFrom("HTTP/1.0 gets a long body intact:", RESPONSES, async (t, stage, begin) => {
    const { client, peer } = await stage.beginRaw(stage.head("GET / HTTP/1.0"));
    const sink = begin(peer, SIZE);
    await assertTransfers(t, sink, client.body(await client.readHead()));
  }),

  async "5,000 one-byte chunks pass each way"(t, stage) {
    const chunks = "1\r\nx\r\n".repeat(5000) + lastChunk();
    const framing = { "Transfer-Encoding": "chunked" };
    const { client, peer, received } = await stage.beginRaw(stage.head("PUT / HTTP/1.1", framing), chunks);
    t.ok((await peer.body(received).rest()) === "x".repeat(5000));
    peer.write(formatHead("HTTP/1.1 200 OK", framing), chunks);
    t.ok((await client.readMessage()).body === "x".repeat(5000));
  },
};

runCases(t, { together: true, everyDownstream, http1 });
