import t from "tap";
import { casesFrom, KB, request, runCases } from "../../../testkit/index.js";

const UUID = /^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/;
const CLAIMS = {
  "X-Forwarded-For": "203.0.113.9",
  "X-Forwarded-Proto": "claimed",
  "X-Forwarded-Host": "claimed.test",
  "X-Forwarded-Port": "1",
  "X-Forwarded-Client-Cert": "claimed",
  Forwarded: "for=203.0.113.9",
  "X-Real-IP": "203.0.113.9",
};
const TRUSTED = ["127.0.0.2", "127.0.1.0", "127.0.1.127"];
const UNTRUSTED = ["127.0.0.1", "127.0.0.3", "127.0.1.128"];

/** The fields that a backend gets for a request from `localAddress`. */
async function forwarded(stage, fields, localAddress) {
  const backend = await stage.backend();
  (await stage.connect({ localAddress })).send({ host: stage.host, fields });
  return (await (await backend.accept()).readHead()).fields;
}

function forwardingNames(fields) {
  return fields.pairs
    .map(([name]) => name.toLowerCase())
    .filter((name) => /forwarded|real.ip/.test(name))
    .sort();
}

const VALUES = {
  "raw UTF-8": Buffer.from('attachment; filename="résumé 日本.pdf"').toString("latin1"),
  "bytes that are not UTF-8": "\xff\x80 \xa0\x85\xa0",
  "inner tabs and spaces": "a \t b",
  "an empty value": "",
  "12 KB": "c".repeat(12 * KB),
};

const everyDownstream = {
  async "repeated fields stay apart and in order"(t, stage) {
    const { call, peer, received } = await stage.begin({ fields: { "X-Step": ["2", "1", "3"] } });
    t.same(received.fields.all("x-step"), ["2", "1", "3"]);
    const cookies = ["c=3; Expires=Wed, 01 Jan 2031 00:00:00 GMT", "a=1", "b=2"];
    peer.respond(200, { "Set-Cookie": cookies });
    t.same((await call.head()).fields.all("set-cookie"), cookies);
  },

  ...casesFrom("passes unchanged both ways:", VALUES, async (t, stage, value) => {
    const { call, peer, received } = await stage.begin({ fields: { Cookie: value } });
    t.equal(received.fields.get("cookie"), value);
    peer.respond(200, { "Set-Cookie": value });
    t.equal((await call.head()).fields.get("set-cookie"), value);
  }),

  async "names that mean something to JavaScript are only names"(t, stage) {
    const fields = Object.fromEntries(["__proto__", "constructor", "toString"].map((name) => [name, "x"]));
    const { call, peer, received } = await stage.begin({ fields });
    peer.respond(200, fields);
    const response = await call.head();
    for (const name of Object.keys(fields)) t.same([received.fields.get(name), response.fields.get(name)], ["x", "x"]);
  },

  ...casesFrom(
    "a backend's cookie fails one response at most with",
    ["\x00", "\x01", "\x1b", "\x7f"],
    async (t, stage, byte) => {
      const { backend, call, peer } = await stage.begin();
      peer.respond(200, { "Set-Cookie": `a=b${byte}c`, Connection: "close" });
      t.ok([200, 502].includes((await call.response()).status));
      const next = await stage.send();
      const fresh = await backend.accept();
      await fresh.readHead();
      fresh.respond(201);
      t.equal((await next.response()).status, 201);
    },
  ),

  async "a backend's hop-by-hop fields stop at the router"(t, stage) {
    const { call, peer } = await stage.begin();
    const hop = { "X-Hop": "1", "Keep-Alive": "timeout=5", Upgrade: "h2c", "Proxy-Connection": "keep-alive" };
    peer.respond(200, { ...hop, Connection: "x-hop, Content-Length", "X-Kept": "1" }, "body");
    const { fields, body } = await call.response();
    for (const name of Object.keys(hop)) t.equal(fields.get(name), undefined, name);
    t.notMatch(fields.get("connection") ?? "", /x-hop/i);
    t.same([fields.get("x-kept"), body], ["1", "body"]);
  },

  async "a response gains a request id and no type, and loses the proxy signature"(t, stage) {
    const { call, peer, received } = await stage.begin({ fields: { "Accept-Encoding": "gzip" } });
    peer.respond(200, { "X-CF-Proxy-Signature": "secret" }, "<html>");
    const { fields, body } = await call.response();
    t.equal(fields.get("x-vcap-request-id"), received.fields.get("x-vcap-request-id"));
    t.same([fields.get("content-type"), fields.get("x-cf-proxy-signature"), body], [undefined, undefined, "<html>"]);
  },

  async "a backend's own request id is kept"(t, stage) {
    const { call, peer } = await stage.begin();
    peer.respond(200, { "x-vcap-request-id": "mine" });
    t.equal((await call.head()).fields.get("x-vcap-request-id"), "mine");
  },

  async "each request gets a new id, whatever the client says"(t, stage) {
    const app = await stage.app();
    const session = await stage.connect({ localAddress: TRUSTED[0] });
    const fields = { "X-Vcap-Request-Id": "chosen" };
    // Ids are made 256 at a time, for all downstreams alike, so one downstream is enough to cross from one batch to the next.
    const count = stage.downstream.name === "http1" ? 300 : 10;
    for (let sent = 0; sent < count; sent++) await session.send({ host: stage.host, fields }).response();
    const ids = app.requests.map(({ headers }) => headers["x-vcap-request-id"]);
    t.same(
      ids.filter((id) => !UUID.test(id)),
      [],
    );
    t.equal(new Set(ids).size, count);
  },

  async "the backend learns the client, the scheme, the start and its own name"(t, stage) {
    const before = Date.now();
    const spoofed = { "X-CF-InstanceID": "x", "X-CF-ApplicationID": "x", "X-CF-InstanceIndex": "7" };
    const { backend, received } = await stage.begin({ fields: spoofed });
    const { fields } = received;
    t.same(forwardingNames(fields), ["x-forwarded-for", "x-forwarded-proto"]);
    t.same([fields.get("x-forwarded-for"), fields.get("x-forwarded-proto")], ["127.0.0.1", stage.downstream.scheme]);
    t.same([fields.get("host"), fields.get("x-cf-instanceid")], [stage.host, backend.address]);
    t.notOk(fields.get("x-cf-applicationid") || fields.get("x-cf-instanceindex"), "a client cannot name the app");
    const start = Number(fields.get("x-request-start"));
    t.ok(start > before - 5000 && start <= Date.now() + 1000, "X-Request-Start is in Unix milliseconds");
  },

  async "an earlier X-Request-Start is kept"(t, stage) {
    t.equal((await forwarded(stage, { "X-Request-Start": "123" })).get("x-request-start"), "123");
  },

  ...casesFrom("forwarding fields are not believed from", UNTRUSTED, async (t, stage, address) => {
    const disguised = { X_Forwarded_For: "1", "x-forwarded_host": "1", X_REAL_IP: "1", "X-FORWARDED-FOR": "1" };
    const punctuated = { "X.Forwarded.For": "1", "X.Real.IP": "1", "X~Real_IP": "1", "x-forwarded*host": "1" };
    const fields = await forwarded(stage, { ...CLAIMS, ...disguised, ...punctuated }, address);
    t.same(
      Object.keys(punctuated).filter((name) => fields.get(name.toLowerCase())),
      [],
    );
    t.same(forwardingNames(fields), ["x-forwarded-for", "x-forwarded-proto"]);
    t.same([fields.get("x-forwarded-for"), fields.get("x-forwarded-proto")], [address, stage.downstream.scheme]);
  }),

  ...casesFrom("forwarding fields are believed from", TRUSTED, async (t, stage, address) => {
    const fields = await forwarded(stage, CLAIMS, address);
    const expected = { ...CLAIMS, "X-Forwarded-For": `203.0.113.9, ${address}` };
    for (const [name, value] of Object.entries(expected)) t.equal(fields.get(name), value, name);
  }),

  async "a listed proxy's repeated X-Forwarded-For becomes one list"(t, stage) {
    const fields = await forwarded(stage, { "X-Forwarded-For": ["203.0.113.1", "203.0.113.2"] }, TRUSTED[0]);
    t.same(fields.all("x-forwarded-for"), [`203.0.113.1, 203.0.113.2, ${TRUSTED[0]}`]);
    t.equal(fields.get("x-forwarded-proto"), stage.downstream.scheme);
  },
};

const http1 = {
  async "names keep their spelling, and values lose only the space around them"(t, stage) {
    const { client, peer, received } = await stage.beginRaw(
      `GET / HTTP/1.1\r\nhOST:${stage.host}\r\nx-MiXed: \t a b \t\r\nSnake_Case:1\r\n\r\n`,
    );
    t.same(
      received.fields.pairs.filter(([name]) => /mixed|snake/i.test(name)),
      [
        ["x-MiXed", "a b"],
        ["Snake_Case", "1"],
      ],
    );
    peer.respond(200, { eTAG: '"1"' });
    t.ok((await client.readHead()).fields.pairs.some(([name]) => name === "eTAG"));
  },

  async "a client's hop-by-hop fields stop at the router"(t, stage) {
    const hop = { "X-One": "1", "X-Two": "2", "Keep-Alive": "timeout=5", "Proxy-Connection": "close", TE: "gzip" };
    const kept = { Authorization: "Bearer abc", "X-One-More": "1" };
    const fields = await forwarded(stage, { ...hop, Connection: ["close ,x-one", ",X-TWO"], ...kept });
    for (const name of Object.keys(hop)) t.equal(fields.get(name), undefined, name);
    for (const [name, value] of Object.entries(kept)) t.equal(fields.get(name), value, name);
    t.notMatch(fields.get("connection") ?? "", /close|x-one/i);
  },

  ...casesFrom(
    "Connection cannot strip Host, the router's fields or the framing:",
    { sized: { length: 4 }, chunked: { streaming: true } },
    async (t, stage, framing) => {
      const own = [
        "Host",
        "X-Forwarded-For",
        "X-Forwarded-Proto",
        "X-Vcap-Request-Id",
        "X-CF-InstanceID",
        "X-Request-Start",
      ];
      const fields = { Connection: [...own, "Content-Length", "Transfer-Encoding"].join(", "), "X-Request-Start": "1" };
      const { call, peer, received } = await stage.begin({ method: "POST", fields, ...framing });
      for (const name of own) t.ok(received.fields.get(name), name);
      call.write("data");
      call.end();
      t.equal(await peer.body(received).rest(), "data");
    },
  ),

  async "the proxy port has no page of the status port"(t, { daemon }) {
    t.equal((await request(daemon.port, { target: "/health" })).status, 404);
  },
};

runCases(t, { settings: { trusted_proxies: ["127.0.0.2", "127.0.1.0/25"] }, everyDownstream, http1 });
