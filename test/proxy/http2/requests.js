// What only HTTP/2 has. All that it shares with the other downstreams is in their common tables.
import { constants } from "node:http2";
import t from "tap";
import { headWith } from "../../../testkit/http2-cases.js";
import { fieldBlock, FLAG, FRAME, frame, headFrames } from "../../../testkit/http2-frames.js";
import {
  casesFrom,
  chunk,
  CUT_SHORT,
  formatHead,
  HTTP2_DOWNSTREAM,
  KB,
  lastChunk,
  noise,
  runCases,
  switchingProtocols,
} from "../../../testkit/index.js";

const { NGHTTP2_PROTOCOL_ERROR } = constants;
const CHUNKED = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";

const KNOWN_NAMES = Object.entries(constants)
  .filter(([key, name]) => key.startsWith("HTTP2_HEADER_") && !name.startsWith(":"))
  .map(([, name]) => name);
const HOP_BY_HOP = [
  "connection",
  "keep-alive",
  "proxy-connection",
  "te",
  "upgrade",
  "http2-settings",
  "proxy-authenticate",
  "proxy-authorization",
];
const FRAMING = ["content-length", "transfer-encoding"];
const twice = (names) => Object.fromEntries(names.map((name) => [name, ["one", "two"]]));
const except = (...lists) => KNOWN_NAMES.filter((name) => !lists.flat().includes(name));

const BAD_FIELDS = {
  "CR LF in a value": ["x-a", "1\r\nx-b: 2"],
  "LF in a value": ["x-a", "1\n2"],
  "NUL in a value": ["x-a", "1\x002"],
  "an escape in a value": ["x-a", "\x1b[2J"],
  "DEL in a value": ["x-a", "\x7f"],
  "space around a value": ["x-a", " 1 "],
  "CR LF in a cookie": ["cookie", "a=1\r\nx-b: 2"],
  "a space in a name": ["x a", "1"],
  "a colon in a name": ["x:a", "1"],
  "a byte above 127 in a name": ["x-\xe9", "1"],
  "an upper-case name": ["X-A", "1"],
  "an empty name": ["", "1"],
  "an unknown pseudo-field": [":other", "1"],
  "transfer-encoding": ["transfer-encoding", "chunked"],
  connection: ["connection", "x-forwarded-for"],
  upgrade: ["upgrade", "websocket"],
};

/** Each replaces or adds to the fields of a plain GET. `@` stands for the host. */
const BAD_HEADS = {
  "a space in :path": { ":path": "/a HTTP/1.1" },
  "CR LF in :path": { ":path": "/\r\nx-a: 1" },
  "an absolute :path": { ":path": "http://@/" },
  "an empty :path": { ":path": "" },
  "* for a GET": { ":path": "*" },
  "two of :path": { ":path": ["/a", "/b"] },
  "no :path": { ":path": [] },
  "a space in :method": { ":method": "GET /a" },
  "no :method": { ":method": [] },
  "a user in :authority": { ":authority": "user@@" },
  "a path in :authority": { ":authority": "@/a" },
  "no authority": { ":authority": [] },
  "a host that is not :authority": { host: "other.test" },
  "a host with another port": { host: "@:81" },
  "two hosts": { ":authority": [], host: ["@", "other.test"] },
  "two lengths": { "content-length": ["0", "1"] },
  "a signed length": { "content-length": "+0" },
  "a length and no body": { "content-length": "5" },
  "te other than trailers": { te: "gzip" },
};

/** RFC 9113 §8.1.1 allows a 400 or an error for a malformed request. */
async function assertRefused(t, call, message) {
  const outcome = await call.head().then(
    ({ status }) => status,
    () => call.resetCode,
  );
  t.ok([400, NGHTTP2_PROTOCOL_ERROR].includes(outcome), `${message}: ${outcome}`);
}

async function assertNoneArrives(t, stage, heads) {
  const app = await stage.app();
  let connections = 0;
  app.server.on("connection", () => connections++);
  const session = await stage.connect();
  for (const [name, pairs] of heads) await assertRefused(t, session.open(pairs), name);
  t.equal((await session.send({ host: stage.host }).response()).body, "app", "the connection goes on");
  t.same([app.requests.length, connections], [1, 1], "and only that request reached the backend");
}

const requests = {
  async "the pieces of cookie reach the backend as one field"(t, stage) {
    const pieces = Array.from({ length: 300 }, (_, index) => `c${index}=1`);
    const { received } = await stage.begin({ fields: { cookie: pieces } });
    t.same(received.fields.all("cookie"), [pieces.join("; ")]);
  },

  "fields that HTTP/1.1 cannot carry are refused": (t, stage) =>
    assertNoneArrives(
      t,
      stage,
      Object.entries(BAD_FIELDS).map(([name, pair]) => [name, [...headWith(stage), pair]]),
    ),

  "ambiguous heads are refused": (t, stage) =>
    assertNoneArrives(
      t,
      stage,
      Object.entries(BAD_HEADS).map(([name, changes]) => [name, headWith(stage, changes)]),
    ),

  async "a malformed request is reset with PROTOCOL_ERROR, and logged as 400"(t, stage) {
    const from = stage.daemon.logs.length;
    const call = (await stage.connect()).open([...headWith(stage), BAD_FIELDS["an upper-case name"]]);
    t.equal(await call.wasReset(), NGHTTP2_PROTOCOL_ERROR);
    t.has(await stage.daemon.waitForLog({ cause: "bad_field" }, { from }), { status: 400 });
  },

  async "trailers that HTTP/1.1 cannot carry fail the request"(t, stage) {
    const backend = await stage.backend();
    const session = await stage.connect();
    for (const [name, pair] of Object.entries(BAD_FIELDS)) {
      const call = session.send({ host: stage.host, method: "POST", streaming: true });
      const peer = await backend.accept();
      const body = peer.body(await peer.readHead());
      session.write(headFrames(call.id, fieldBlock([pair]), true));
      await assertRefused(t, call, name);
      await t.rejects(body.rest(), CUT_SHORT);
    }
  },

  ...casesFrom(
    "the backend gets one Host for",
    { "host alone": { ":authority": [], host: "@" }, "host beside :authority": { host: "@" } },
    async (t, stage, changes) => {
      const app = await stage.app();
      await (await stage.connect()).open(headWith(stage, changes)).response();
      t.equal(app.requests[0].headers.host, stage.host);
    },
  ),

  async ":scheme does not speak for the connection, and OPTIONS * passes"(t, stage) {
    const backend = await stage.backend();
    (await stage.connect()).open(headWith(stage, { ":scheme": "http", ":method": "OPTIONS", ":path": "*" }));
    const { line, fields } = await (await backend.accept()).readHead();
    t.same([line, fields.get("x-forwarded-proto")], ["OPTIONS * HTTP/1.1", "https"]);
  },

  async "CONNECT gets 405, for a host or for a protocol other than WebSocket"(t, stage) {
    await stage.app();
    const session = await stage.connect();
    for (const changes of [{ ":scheme": [], ":path": [] }, { ":protocol": "other" }]) {
      const call = session.open(headWith(stage, { ":method": "CONNECT", ...changes }), { ends: false });
      t.equal((await call.response()).status, 405);
    }
  },

  async "a request may be padded, prioritised, continued, and sent a byte at a time"(t, stage) {
    const app = await stage.app();
    const session = await stage.connect();
    await session.ping();
    const call = session.newCall();
    const block = fieldBlock(headWith(stage, { ":method": "POST" })).toString("latin1");
    const bytes = Buffer.concat([
      frame(FRAME.headers, FLAG.padded | FLAG.priority, call.id, `\x02\0\0\0\0\x10${block.slice(0, 7)}\0\0`),
      frame(FRAME.continuation, FLAG.endHeaders, call.id, block.slice(7)),
      frame(0xee, 0xff, call.id, "of a type that nobody knows"),
      frame(FRAME.data, FLAG.padded | FLAG.endStream, call.id, "\x03data\0\0\0"),
    ]);
    // A round trip on another connection gives the router time to read each byte by itself.
    const other = await stage.connect();
    for (const byte of bytes) await session.write(Buffer.of(byte)).then(() => other.ping());
    t.equal((await call.response()).status, 200);
    t.equal(app.requests[0].body, "data");
  },

  async "a head, a body and trailers may come in one write"(t, stage) {
    const backend = await stage.backend();
    const session = await stage.connect();
    session.write(
      headFrames(1, fieldBlock(headWith(stage, { ":method": "POST" })), false),
      frame(FRAME.data, 0, 1, "data"),
      headFrames(1, fieldBlock([["sum", "1"]]), true),
    );
    const { body, trailers } = await (await backend.accept()).readMessage();
    t.same([body, trailers.get("sum")], ["data", "1"]);
  },

  ...casesFrom(
    "a body never looks whole when its DATA is",
    { "short of its length": "ab", "past its length": "abcdefGET /hidden HTTP/1.1\r\n\r\n" },
    async (t, stage, data) => {
      const { session, call, peer, received } = await stage.begin({ method: "POST", length: 6 });
      session.write(frame(FRAME.data, FLAG.endStream, call.id, data));
      await assertRefused(t, call, "refused");
      await t.rejects(peer.body(received).rest(), CUT_SHORT);
    },
  ),

  ...casesFrom("DATA that follows a whole body reaches no backend: length", [0, 4], async (t, stage, length) => {
    const backend = await stage.backend();
    const session = await stage.connect();
    const call = session.open(headWith(stage, { ":method": "POST", "content-length": `${length}` }), { ends: false });
    session.write(frame(FRAME.data, 0, call.id, "x".repeat(length)));
    const peer = await backend.accept();
    await peer.readMessage();
    session.write(frame(FRAME.data, FLAG.endStream, call.id, stage.head("GET /hidden HTTP/1.1")));
    await assertRefused(t, call, "refused");
    t.equal(await peer.readToEnd(), "");
  }),
};

const responses = {
  async "a client's window cannot hide the stray bytes behind a response"(t, stage) {
    const [backend, session] = [await stage.backend(), await stage.connect({ window: 16 * KB })];
    const call = session.send(stage);
    const peer = await backend.accept();
    await peer.readHead();
    call.holdWindow();
    peer.write(formatHead("HTTP/1.1 200 OK", { "Content-Length": 16 * KB }));
    await call.head();
    // The next request comes in the same turn as the end of this response, so only that read can tell.
    peer.write(noise(16 * KB) + "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nstray");
    const next = session.send(stage);
    const other = await backend.accept();
    await other.readHead();
    other.respond(200, {}, "its own");
    t.equal((await next.response()).body, "its own");
  },

  async "every field that Node knows may be repeated, in an interim response and a final one"(t, stage) {
    const { call, peer } = await stage.begin();
    const sent = twice(except(FRAMING));
    peer.write(formatHead("HTTP/1.1 103 Early Hints", sent));
    peer.respond(200, sent, "body");
    const response = await call.response();
    t.same([response.status, response.body], [200, "body"]);
    for (const { fields } of [response.interim[0], response]) {
      const differing = except(FRAMING, HOP_BY_HOP, ["trailer"]).filter((name) => fields.get(name) !== "one, two");
      t.same(differing, []);
      t.same(HOP_BY_HOP.flatMap(fields.all, fields), []);
    }
  },

  async "and in trailers"(t, stage) {
    const { call, peer } = await stage.begin();
    peer.write(CHUNKED, chunk("body"), lastChunk(twice(except(FRAMING))));
    const { body, trailers } = await call.response();
    t.same([body, trailers.get("etag")], ["body", "one, two"]);
  },

  async "and in the answer to a WebSocket handshake"(t, stage) {
    const { call, peer, received } = await stage.beginHandshake();
    peer.write(switchingProtocols(received, twice(except(FRAMING, ["upgrade", "connection"]))));
    const { status, fields } = await call.head();
    t.same([status, fields.get("etag"), fields.get("sec-websocket-accept")], [200, "one, two", undefined]);
  },

  async "and in a request"(t, stage) {
    const names = except(FRAMING, HOP_BY_HOP, ["host", "cookie", "expect", "forwarded", "x-forwarded-for", "trailer"]);
    const { received } = await stage.begin({ fields: twice(names) });
    t.same(
      names.filter((name) => received.fields.get(name) !== "one, two"),
      [],
    );
  },

  async "a repeated field stays two fields"(t, stage) {
    const { call, peer } = await stage.begin();
    peer.respond(200, { "Content-Type": ["text/css", "text/css"] });
    t.same((await call.head()).fields.all("content-type"), ["text/css", "text/css"]);
  },

  ...casesFrom(
    "a 205 keeps its",
    {
      "sized body": "Content-Length: 4\r\n\r\nbody",
      "chunked body": `Transfer-Encoding: chunked\r\n\r\n${chunk("body")}${lastChunk({ Sum: "1" })}`,
    },
    async (t, stage, rest) => {
      const { call, peer } = await stage.begin();
      peer.write("HTTP/1.1 205 Reset Content\r\n", rest);
      t.has(await call.response(), { status: 205, body: "body" });
      t.has(await stage.logged(), { cause: "complete" });
    },
  ),

  async "a 204 and a 103 lose a length, for which clients would refuse them"(t, stage) {
    const { call, peer } = await stage.begin();
    peer.write(...[103, 204].map((status) => `HTTP/1.1 ${status} Fine\r\nContent-Length: 5\r\n\r\n`));
    const response = await call.response();
    for (const { fields } of [response.interim[0], response]) t.equal(fields.get("content-length"), undefined);
  },

  async "status 999 passes"(t, stage) {
    const { call, peer } = await stage.begin();
    peer.respond(999, {}, "denied");
    t.has(await call.response(), { status: 999, body: "denied" });
    t.has(await stage.logged(), { status: 999 });
  },

  ...casesFrom(
    "a WebSocket handshake gets 502 for",
    {
      "a 200, which would mean yes": () => "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n",
      "a 101 that does not answer the key": (head) => switchingProtocols(head, { "Sec-WebSocket-Accept": "wrong" }),
    },
    async (t, stage, answer) => {
      const { call, peer, received } = await stage.beginHandshake();
      peer.write(answer(received));
      t.equal((await call.response()).status, 502);
      t.has(await stage.logged(), { status: 502 });
    },
  ),
};

runCases(t, { downstreams: [HTTP2_DOWNSTREAM], everyDownstream: { ...requests, ...responses } });
