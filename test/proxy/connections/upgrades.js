import t from "tap";
import {
  assertOpen,
  assertPasses,
  casesFrom,
  chunk,
  clientFrame,
  formatHead,
  lastChunk,
  MB,
  noise,
  runCases,
  switchingProtocols,
  WEBSOCKET_OFFER,
} from "../../../testkit/index.js";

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

  ...casesFrom(
    "a half-close before the 101 is passed on after it, behind",
    { "a small frame": 5, "a megabyte": MB },
    async (t, stage, size) => {
      const early = clientFrame(noise(size));
      const { client, peer, received } = await stage.beginRaw(stage.head("GET / HTTP/1.1", WEBSOCKET_OFFER));
      client.end(early);
      await stage.fetch({ host: "nowhere.test" });
      t.equal(peer.unread, "", "nothing passes before the backend agrees");
      peer.write(switchingProtocols(received));
      t.ok((await peer.readToEnd()) === early);
    },
  ),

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

  ...casesFrom(
    "a POST with a body becomes a tunnel, as for docker exec:",
    {
      sized: [{ "Content-Length": 4 }, "{}", "  "],
      chunked: [{ "Transfer-Encoding": "chunked" }, chunk("{}"), chunk("  ") + lastChunk()],
    },
    async (t, stage, [framing, start, rest]) => {
      const upgrade = { Connection: "Upgrade", Upgrade: "tcp" };
      const backend = await stage.backend();
      for (const answersEarly of [false, true]) {
        const client = await stage.raw(stage.head("POST /exec HTTP/1.1", { ...upgrade, ...framing }), start);
        const peer = await backend.accept();
        const received = await peer.readHead();
        const accept = () => peer.write(formatHead("HTTP/1.1 101 UPGRADED", upgrade), "prompt");
        t.equal(received.fields.get("upgrade"), "tcp");
        if (answersEarly) await accept().then(() => stage.fetch({ host: "nowhere.test" }));
        client.write(rest, "typed");
        t.equal(await peer.body(received).rest(), "{}  ");
        if (!answersEarly) accept();
        t.same([(await client.readHead()).status, await client.read(6), await peer.read(5)], [101, "prompt", "typed"]);
        client.end();
        t.equal(await peer.readToEnd(), "");
        peer.end("done");
        t.equal(await client.readToEnd(), "done");
      }
    },
  ),

  async "a backend that switches and ends before the body has come is still heard"(t, stage) {
    const upgrade = { Connection: "Upgrade", Upgrade: "tcp" };
    const { client, peer } = await stage.beginRaw(stage.head("POST / HTTP/1.1", { ...upgrade, "Content-Length": 2 }));
    peer.end(formatHead("HTTP/1.1 101 UPGRADED", upgrade), "output");
    await stage.fetch({ host: "nowhere.test" });
    client.write("{}");
    t.same([(await client.readHead()).status, await client.readToEnd()], [101, "output"]);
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

runCases(t, { settings: { timeouts: { half_closed: "1m" } }, http1 });
