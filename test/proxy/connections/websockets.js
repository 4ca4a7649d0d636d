import t from "tap";
import {
  assertOpen,
  assertPasses,
  casesFrom,
  chunk,
  clientFrame,
  formatHead,
  KB,
  lastChunk,
  MB,
  needing,
  noise,
  OPCODE,
  Payload,
  runCases,
  serverFrame,
  summarize,
  switchingProtocols,
} from "../../../testkit/index.js";

const REFUSALS = {
  sized: [{ "Content-Length": 7 }, "go away"],
  chunked: [{ "Transfer-Encoding": "chunked" }, chunk("go "), chunk("away"), lastChunk()],
  "close-delimited": [{ Connection: "close" }, "go away"],
};

async function assertNoSocketLeft(t, stage, action) {
  const allClosed = stage.daemon.watchSockets();
  await action();
  await t.resolves(allClosed(), "no socket is left behind");
}

async function handshakeStatuses(stage, count) {
  const statuses = new Set();
  for (let done = 0; done < count; done++) {
    const session = await stage.connect();
    statuses.add((await session.openWebSocket({ host: stage.host }).response()).status);
    session.close();
  }
  return [...statuses];
}

/** Each gives the sending end, the receiving end, and how the sender makes a frame. */
const DIRECTIONS = {
  "from the client": ({ client, peer }) => [client, peer, clientFrame],
  "from the backend": ({ client, peer }) => [peer, client, serverFrame],
};

const everyDownstream = {
  async "the handshake's fields pass both ways"(t, stage) {
    const offer = { "Sec-WebSocket-Protocol": "chat, v2", "Sec-WebSocket-Extensions": "permessage-deflate" };
    const { call, peer, received } = await stage.beginHandshake({ target: "/room?id=1", fields: offer });
    t.equal(received.line, "GET /room?id=1 HTTP/1.1");
    t.equal(received.fields.get("upgrade"), "websocket");
    t.equal(received.fields.get("connection").toLowerCase(), "upgrade");
    t.equal(received.fields.get("sec-websocket-protocol"), "chat, v2");
    t.equal(received.fields.get("sec-websocket-extensions"), "permessage-deflate");
    t.equal(received.fields.get("x-forwarded-for"), "127.0.0.1");
    peer.write(switchingProtocols(received, { "Sec-WebSocket-Protocol": "v2", "Set-Cookie": ["c=3", "a=1", "b=2"] }));
    const { fields } = await call.head();
    t.equal(fields.get("sec-websocket-protocol"), "v2");
    t.same(fields.all("set-cookie"), ["c=3", "a=1", "b=2"]);
    t.equal(fields.get("transfer-encoding") ?? fields.get("content-length"), undefined);
    await assertOpen(t, { client: await call.tunnel(), peer });
  },

  ...casesFrom("a refusal is relayed whole:", REFUSALS, async (t, stage, [framing, ...body]) => {
    const { call, peer } = await stage.beginHandshake();
    peer.end(formatHead("HTTP/1.1 401 Unauthorized", { "WWW-Authenticate": "Bearer", ...framing }), ...body);
    const response = await call.response();
    t.has(response, { status: 401, body: "go away" });
    t.equal(response.fields.get("www-authenticate"), "Bearer");
  }),

  async "refused handshakes leave no socket behind"(t, stage) {
    const refusal = "HTTP/1.1 401 Unauthorized\r\nConnection: close\r\nContent-Length: 2\r\n\r\nno";
    await stage.backend({ onConnection: (peer) => peer.readHead().then(() => peer.write(refusal)) });
    await assertNoSocketLeft(t, stage, async () => t.same(await handshakeStatuses(stage, 12), [401]));
  },

  async "handshakes to a closed port leave no socket behind"(t, stage) {
    await stage.route(stage.closedPort());
    await assertNoSocketLeft(t, stage, async () => t.same(await handshakeStatuses(stage, 12), [502]));
  },

  async "tunnels leave no socket behind, however they end"(t, stage) {
    const backend = await stage.backend();
    const endings = [
      (first, second) => [first.end(), second.end()],
      (first, second) => first.end() ?? second.ended().then(() => second.end()),
      (first, second) => first.reset() ?? second.ended().then(() => second.end()),
      (first, second) => first.end() ?? second.ended().then(() => second.reset()),
      (first, second) => [first.reset(), second.reset()],
    ];
    // A connection that carries tunnels as streams outlives them, so it is there from the start.
    const shared = stage.downstream.open ? null : await stage.connect();
    await shared?.send({ host: "nowhere.test" }).response();
    await assertNoSocketLeft(t, stage, async () => {
      for (const end of endings) {
        for (const direction of Object.values(DIRECTIONS)) {
          const call = (shared ?? (await stage.connect())).openWebSocket({ host: stage.host });
          const peer = await backend.accept();
          peer.write(switchingProtocols(await peer.readHead()));
          await end(...direction({ client: await call.tunnel(), peer }));
        }
      }
    });
  },

  async "a frame in the same write as the handshake is delivered once"(t, stage) {
    const early = clientFrame("early");
    const { call, peer, received } = await stage.beginHandshake({ early });
    peer.write(switchingProtocols(received));
    (await call.tunnel()).end(clientFrame("late"));
    t.equal(await peer.readToEnd(), early + clientFrame("late"));
  },

  ...casesFrom("the 101 shares its write with", { "a frame": 300, "half a frame": 3 }, async (t, stage, cut) => {
    const { call, peer, received } = await stage.beginHandshake();
    const frames = serverFrame("w".repeat(296)) + serverFrame("later");
    peer.write(switchingProtocols(received), frames.slice(0, cut));
    const client = await call.tunnel();
    peer.end(frames.slice(cut));
    t.equal(await client.readToEnd(), frames);
  }),

  async "an interim response may come before the 101"(t, stage) {
    const { call, peer, received } = await stage.beginHandshake();
    peer.write("HTTP/1.1 103 Early Hints\r\n\r\n", switchingProtocols(received));
    await assertOpen(t, { client: await call.tunnel(), peer });
  },

  async "a client that leaves during the handshake frees the backend"(t, stage) {
    const { call, peer } = await stage.beginHandshake();
    call.cancel();
    t.ok(await peer.ended());
  },

  ...casesFrom("a half-close is passed on, and the reply arrives:", DIRECTIONS, async (t, stage, direction) => {
    const [from, to, frame] = direction(await stage.tunnel());
    from.end(frame("last words"));
    t.equal(await to.readToEnd(), frame("last words"));
    t.equal(to.ending, "fin");
    const reply = (frame === clientFrame ? serverFrame : clientFrame)(noise(200 * KB));
    to.end(reply);
    t.ok((await from.readToEnd()) === reply, "the whole reply arrives");
    t.equal(from.ending, "fin");
  }),

  ...casesFrom("a reset ends the other side:", DIRECTIONS, async (t, stage, direction) => {
    const [from, to] = direction(await stage.tunnel());
    from.reset();
    t.ok(await to.ended());
  }),

  ...casesFrom("frames of every size and kind pass unchanged", DIRECTIONS, async (t, stage, direction) => {
    const [from, to, frame] = direction(await stage.tunnel());
    const sized = [0, 1, 125, 126, 127, 65535, 65536, MB + 1].map((size) => frame(noise(size)));
    const fragmented = [
      frame("frag", { opcode: OPCODE.text, fin: false }),
      frame("between", { opcode: OPCODE.ping }),
      frame("ment", { opcode: OPCODE.continuation }),
      frame("unasked", { opcode: OPCODE.pong }),
    ];
    for (const one of [...sized, ...fragmented]) await assertPasses(t, from, to, one, `${one.length} bytes alone`);
    await assertPasses(t, from, to, [...fragmented, ...sized].join(""), "all in one write");
    await assertPasses(t, from, to, frame("x").repeat(20_000), "many small frames");
    await assertPasses(t, from, to, frame("\x03\xe8bye", { opcode: OPCODE.close }), "a close frame");
  }),

  ...casesFrom("a frame is not held back until it is whole", DIRECTIONS, async (t, stage, direction) => {
    const [from, to, frame] = direction(await stage.tunnel());
    const bytes = frame(noise(70 * KB));
    let arrived = "";
    for (const piece of [...bytes.slice(0, 16), bytes.slice(16)]) {
      from.write(piece);
      arrived += await to.read(piece.length);
    }
    t.ok(arrived === bytes);
  }),

  ...casesFrom("bytes that are not frames pass too", DIRECTIONS, async (t, stage, direction) => {
    const [from, to] = direction(await stage.tunnel());
    await assertPasses(t, from, to, "\xff".repeat(14) + noise(100 * KB), "unchanged");
  }),

  ...casesFrom("a side that reads nothing stops the flow", DIRECTIONS, async (t, stage, direction) => {
    const [from, to, frame] = direction(await stage.tunnel());
    const payload = new Payload();
    to.pause();
    t.ok(await payload.pourUntilStalled(160 * MB, (piece) => from.write(piece)), "the sender is stopped");
    const back = (frame === clientFrame ? serverFrame : clientFrame)("the other way");
    await assertPasses(t, to, from, back, "the other direction still flows");
    from.end();
    to.resume();
    t.same(await summarize(() => to.readSome()), payload.summary);
  }),

  async "a tunnel notices no change of routes, its own included"(t, stage) {
    const tunnel = await stage.tunnel();
    const other = await stage.app({ uri: `other.${stage.host}` });
    await stage.daemon.removeRoute(`other.${stage.host}`, other);
    await assertOpen(t, tunnel);
    await stage.daemon.removeRoute(stage.host);
    t.equal((await stage.fetch()).status, 404);
    await assertOpen(t, tunnel);
  },

  async "a 101 that nobody asked for is a 502"(t, stage) {
    const { call, peer, received } = await stage.begin();
    peer.write(switchingProtocols(received));
    t.equal((await call.response()).status, 502);
    t.ok(await peer.ended());
  },
};

runCases(t, { everyDownstream: needing("websockets", everyDownstream) });
