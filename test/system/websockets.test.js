import t from "tap";
import {
  casesFrom,
  chunk,
  clientFrame,
  eventually,
  formatHead,
  KB,
  lastChunk,
  MB,
  noise,
  OPCODE,
  openSockets,
  Payload,
  runCases,
  serverFrame,
  summarize,
  switchingProtocols,
  WEBSOCKET_OFFER,
} from "../support/index.js";

const REFUSALS = {
  sized: [{ "Content-Length": 7 }, "go away"],
  chunked: [{ "Transfer-Encoding": "chunked" }, chunk("go "), chunk("away"), lastChunk()],
  "close-delimited": [{ Connection: "close" }, "go away"],
};

function workerSockets({ daemon }) {
  return daemon.workerPids.flatMap(openSockets);
}

async function assertNoSocketLeft(t, stage, action) {
  const before = new Set(workerSockets(stage));
  await action();
  const added = () => workerSockets(stage).filter((socket) => !before.has(socket));
  await eventually(
    () => added().length === 0,
    () => `${added().length} sockets to be closed`,
  );
  t.pass("no socket is left behind");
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

async function assertPasses(t, from, to, bytes, message) {
  from.write(bytes);
  t.ok((await to.read(bytes.length)) === bytes, message);
}

async function assertOpen(t, { client, peer }) {
  await assertPasses(t, client, peer, clientFrame("up"), "a frame reaches the backend");
  await assertPasses(t, peer, client, serverFrame("down"), "a frame reaches the client");
}

/** Each gives the sending end, the receiving end, and how the sender makes a frame. */
const DIRECTIONS = {
  "from the client": ({ client, peer }) => [client, peer, clientFrame],
  "from the backend": ({ client, peer }) => [peer, client, serverFrame],
};

const everyFront = {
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

  async "100 refused handshakes leave no socket behind"(t, stage) {
    const refusal = "HTTP/1.1 401 Unauthorized\r\nConnection: close\r\nContent-Length: 2\r\n\r\nno";
    await stage.backend({ onConnection: (peer) => peer.readHead().then(() => peer.write(refusal)) });
    await assertNoSocketLeft(t, stage, async () => t.same(await handshakeStatuses(stage, 100), [401]));
  },

  async "100 handshakes to a closed port leave no socket behind"(t, stage) {
    await stage.route(stage.closedPort());
    await assertNoSocketLeft(t, stage, async () => t.same(await handshakeStatuses(stage, 100), [502]));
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
    await assertNoSocketLeft(t, stage, async () => {
      for (const end of endings) {
        for (const direction of Object.values(DIRECTIONS)) {
          const call = (await stage.connect()).openWebSocket({ host: stage.host });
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

const UPGRADES = {
  "a token list": { Connection: "keep-alive, Upgrade" },
  "two Connection fields": { Connection: ["keep-alive", "Upgrade"] },
  "any letter case": { Connection: "uPGRADE", Upgrade: "WebSocket" },
};

const ORDINARY = {
  "GET with h2c": ["GET", { Connection: "Upgrade, HTTP2-Settings", Upgrade: "h2c", "HTTP2-Settings": "AAMAAABk" }, ""],
  "POST with h2c": ["POST", { Connection: "Upgrade, HTTP2-Settings", Upgrade: "h2c", "HTTP2-Settings": "" }, "data"],
  "GET with TLS/1.2": ["GET", { Connection: "Upgrade", Upgrade: "TLS/1.2" }, ""],
  "POST with TLS/1.2": ["POST", { Connection: "Upgrade", Upgrade: "TLS/1.2" }, "data"],
  "GET with a list of both": ["GET", { Connection: "Upgrade", Upgrade: "TLS/1.3, H2C" }, ""],
  "POST with websocket": ["POST", WEBSOCKET_OFFER, "data"],
  "GET with websocket and a body": ["GET", WEBSOCKET_OFFER, "data"],
  "Upgrade that Connection does not name": ["GET", { Upgrade: "websocket" }, ""],
  "Connection: Upgrade alone": ["GET", { Connection: "Upgrade" }, ""],
};

const http1 = {
  ...casesFrom("upgrades with", UPGRADES, async (t, stage, fields) => {
    const { call, peer, received } = await stage.beginHandshake({ fields });
    t.match(received.fields.get("upgrade"), /^websocket$/i);
    t.equal(received.fields.get("sec-websocket-key"), WEBSOCKET_OFFER["Sec-WebSocket-Key"]);
    peer.write(switchingProtocols(received));
    const head = await call.head();
    t.match(head.fields.get("connection"), /^upgrade$/i);
    t.match(head.fields.get("upgrade"), /^websocket$/i);
    await assertOpen(t, { client: await call.tunnel(), peer });
  }),

  ...casesFrom("is an ordinary request:", ORDINARY, async (t, stage, [method, fields, body]) => {
    const { call, peer, received } = await stage.begin({ method, fields, body: body || undefined });
    t.equal(received.fields.get("upgrade"), undefined);
    t.equal(received.fields.get("http2-settings"), undefined);
    t.notMatch(received.fields.get("connection") ?? "", /upgrade/i);
    t.equal(await peer.body(received).rest(), body);
    peer.respond(200, {}, "plain");
    t.has(await call.response(), { status: 200, body: "plain" });
  }),

  async "HTTP/1.0 cannot upgrade"(t, stage) {
    const { received } = await stage.beginRaw(stage.head("GET / HTTP/1.0", WEBSOCKET_OFFER));
    t.equal(received.fields.get("upgrade"), undefined);
  },

  async "h2c cannot hide in a list of protocols"(t, stage) {
    const { call, peer, received } = await stage.beginHandshake({ fields: { Upgrade: "websocket, h2c" } });
    t.equal(received.fields.get("upgrade"), "websocket");
    peer.write(switchingProtocols(received, { Upgrade: "h2c" }));
    t.equal((await call.response()).status, 502);
  },

  async "another protocol is tunnelled when the backend agrees"(t, stage) {
    const upgrade = { Connection: "Upgrade", Upgrade: "lines/1" };
    const { client, peer, received } = await stage.beginRaw(stage.head("GET / HTTP/1.1", upgrade));
    t.equal(received.fields.get("upgrade"), "lines/1");
    peer.write(formatHead("HTTP/1.1 101 Switching Protocols", upgrade), "hello\n");
    t.equal((await client.readHead()).fields.get("upgrade"), "lines/1");
    t.equal(await client.readUntil("\n"), "hello");
    await assertPasses(t, client, peer, "hello yourself\n", "the client's bytes pass");
  },

  async "what follows a refused handshake reaches no backend"(t, stage) {
    const handshake = stage.head("GET / HTTP/1.1", WEBSOCKET_OFFER);
    const { client, peer, backend } = await stage.beginRaw(handshake, stage.head("GET /hidden HTTP/1.1"));
    peer.respond(403);
    t.equal((await client.readMessage()).status, 403);
    t.same([await client.readToEnd(), await peer.readToEnd(), backend.connections.length], ["", "", 1]);
  },

  async "a connection that served a request can then upgrade"(t, stage) {
    const { session, call, peer } = await stage.begin();
    peer.respond();
    await call.response();
    const handshake = session.openWebSocket({ host: stage.host });
    peer.write(switchingProtocols(await peer.readHead()));
    await assertOpen(t, { client: await handshake.tunnel(), peer });
  },
};

runCases(t, { everyFront, http1 });
