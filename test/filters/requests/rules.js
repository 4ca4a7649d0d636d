import { once } from "node:events";
import { writeFileSync } from "node:fs";
import http from "node:http";
import { join } from "node:path";
import { constants, gunzipSync } from "node:zlib";
import t from "tap";
import {
  casesFrom,
  CUT_SHORT,
  KB,
  MB,
  needing,
  noise,
  PROTOCOL_DOWNSTREAMS,
  runCases,
  startApp,
} from "../../../testkit/index.js";
import { startRouter } from "../../../testkit/in-process-router.js";
import { eachTransport, formatHead, startRawBackend, temporaryDirectory } from "../../../testkit/index.js";

const directory = temporaryDirectory();
writeFileSync(
  join(directory, "403.html"),
  "<p>é {{status}} {{reason}}: {{message}} {{request_id}} <!--{{constructor}}-->",
);
writeFileSync(join(directory, "5xx.html"), "<p>{{message}}");

/** Answers with what it was sent. */
function tell(request, response) {
  response.writeHead(200, { Server: "app", "X-Mine": "app" });
  request.resume().on("end", () => response.end(JSON.stringify({ target: request.url, ...request.headers })));
}
const app = await startApp(t, { handler: tell });
const silent = await startRawBackend(t);
const socket = join(directory, "app.sock");
const local = http.createServer(tell).listen(socket);
t.teardown(() => void local.close().closeAllConnections());
await once(local, "listening");

const to = (uri, rules) => ({ uri, targets: app.address, ...rules });
const settings = {
  // So that one file of cases runs as it would where the kernel allows no ring.
  io_uring: false,
  trusted_proxies: ["127.0.1.0/24"],
  access: { deny: ["127.0.0.66", "203.0.113.0/24"] },
  forbidden_backends: ["127.0.9.0/24"],
  limits: { request_body: "100KiB" },
  gzip: { enabled: true },
  error_pages: directory,
  response_headers: { remove: "server", add: { "X-Mine": "router", "X-Frame-Options": "DENY" } },
  routes: [
    to("rules.test"),
    to("rules.test/api", { strip_prefix: true, host: "inside.test:3000" }),
    to("rules.test/admin", { access: { allow: ["127.0.0.8/30", "198.51.100.7"], deny: "127.0.0.9" } }),
    to("rules.test/admin/longer"),
    to("rules.test/admin/open", { access: {} }),
    to("rules.test/%7eops", { access: { allow: "127.0.0.8" } }),
    { uri: "rules.test/refused", targets: "127.0.9.1:9", access: { allow: "127.0.0.8" } },
    to("rules.test/large", { request_body: "off" }),
    to("rules.test/edits", {
      request_headers: {
        remove: "Cookie",
        set: { "X-Real-IP": "{{client}}", "X-User": "anon", Told: ["é{{brace}}{host}}", "{{scheme}}://{{host}}"] },
      },
      response_headers: { set: { "X-Mine": "route" }, remove: "X-Frame-Options" },
    }),
    { uri: "rules.test/brief", targets: silent.address, timeouts: { response: "100ms" } },
    `unix.test=unix:${socket}`,
    `absent.test=unix:${socket}.absent`,
    to("*/anywhere", { strip_prefix: true }),
  ],
};

const fetch = (stage, target, more) => stage.fetch({ host: "rules.test", target, ...more });
const seen = async (...request) => JSON.parse((await fetch(...request)).body);

const SPELLINGS_OF_GUARDED = [
  ...["//admin", "/%61dmin/x", "/admin;a/x", "/admin%2Fx", "//%61dmin/../x"],
  ...["/admin/longer", "/admin//open", "/~ops", "/%7Eops", "/refused"],
];

const TEXT = "All work and no play. ".repeat(200);
const TAKES_GZIP = { "Accept-Encoding": "br, gzip;q=0.5" };
const HTML = { "Content-Type": "text/html; charset=utf-8" };
const unzip = (body, options) => gunzipSync(Buffer.from(body, "latin1"), options).toString("latin1");

async function answered(stage, { asked = TAKES_GZIP, method, status = 200, fields, body = TEXT } = {}) {
  const { call, peer } = await stage.begin({ method, fields: asked });
  peer.write(`HTTP/1.1 ${status} X\r\n`);
  const lines = Object.entries({ ...HTML, "Content-Length": body.length, ...fields }).map(
    (pair) => `${pair.join(": ")}\r\n`,
  );
  peer.write(...lines, "\r\n", method === "HEAD" ? "" : body);
  return call.response();
}

const LEFT_ALONE = {
  "for a client that does not ask": { asked: {}, varies: true },
  "for a client that refuses it": { asked: { "Accept-Encoding": "*, gzip;q=0.0" }, varies: true },
  "when a range was asked for": { asked: { ...TAKES_GZIP, Range: "bytes=0-" }, varies: true },
  "for HEAD": { method: "HEAD", varies: true },
  "for a range": { status: 206, fields: { "Content-Range": `bytes 0-${TEXT.length - 1}/9999` } },
  "for events": { fields: { "Content-Type": "Text/Event-Stream" } },
  "for a picture": { fields: { "Content-Type": "image/png" } },
  "for what is encoded": { fields: { "Content-Encoding": "br" } },
  "for what forbids it": { fields: { "Cache-Control": "public, no-transform" } },
  "for a short body": { body: "short" },
};

const everyDownstream = {
  async "a route strips its prefix and sets Host"(t, stage) {
    const forged = { "X-Forwarded-Prefix": "/forged", "X-Forwarded-Host": "forged.test" };
    t.has(await seen(stage, "/API/a%2Fb?q=/api", { fields: forged }), {
      target: "/a%2Fb?q=/api",
      host: "inside.test:3000",
      "x-forwarded-host": "rules.test",
      "x-forwarded-prefix": "/API",
    });
    t.has(await seen(stage, "/api?q", { fields: forged, localAddress: "127.0.1.1" }), {
      target: "/?q",
      "x-forwarded-host": "forged.test",
      "x-forwarded-prefix": "/forged/api",
    });
  },

  async "header rules, the router's and then the route's"(t, stage) {
    const names = ["server", "x-mine", "x-frame-options"];
    const fieldsOf = ({ fields }) => names.map((name) => fields.get(name));
    t.strictSame(fieldsOf(await fetch(stage, "/")), [undefined, "app", "DENY"]);
    t.strictSame(fieldsOf(await stage.fetch()), [undefined, "router", "DENY"], "the router's own answers too");
    const response = await fetch(stage, "/edits", { fields: { Cookie: "a=1", Told: "forged", X_User: "root" } });
    t.strictSame(fieldsOf(response), [undefined, "route", undefined]);
    const sent = JSON.parse(Buffer.from(response.body, "latin1"));
    t.strictSame([sent["x-user"], sent.x_user], ["anon", undefined]);
    t.strictSame(
      [sent.cookie, sent["x-real-ip"], sent.told],
      [undefined, "127.0.0.1", `Ã©{{host}}, ${stage.downstream.scheme}://rules.test`],
    );
  },

  async "a route may lead to a Unix socket"(t, stage) {
    t.has(await seen(stage, "/x", { host: "unix.test", method: "POST", body: noise(90 * KB, 1) }), { target: "/x" });
    t.equal((await stage.fetch({ host: "absent.test" })).status, 502);
  },

  async "a body at the limit passes, and a sized one past it reaches no backend"(t, stage) {
    const backend = await stage.app();
    const call = await stage.send({ method: "POST", length: 100 * KB + 1 });
    const { status, fields } = await call.response();
    t.strictSame([status, fields.get("router2g-limit")], [413, "limits.request_body"]);
    t.equal((await stage.fetch({ method: "POST", body: noise(100 * KB, 1) })).status, 200);
    t.equal(backend.requests.length, 1);
    t.equal((await fetch(stage, "/large", { method: "POST", body: noise(200 * KB, 1) })).status, 200);
  },

  async "an unsized body is cut off at the limit"(t, stage) {
    const { call, peer, received } = await stage.begin({ method: "POST", streaming: true });
    const cut = t.rejects(peer.body(received).rest(), CUT_SHORT);
    void call.write(noise(300 * KB, 1));
    t.equal((await call.response()).status, 413);
    await cut;
    t.ok((await stage.logged({ cause: "body_too_large" })).bytes_in <= 100 * KB);
  },

  async "text is compressed"(t, stage) {
    const { fields, body } = await answered(stage, {
      fields: { ETag: '"1"', "Accept-Ranges": "bytes", Vary: "Origin" },
    });
    t.equal(unzip(body), TEXT);
    t.strictSame(
      ["content-encoding", "vary", "etag", "accept-ranges", "content-length"].map((name) => fields.get(name)),
      ["gzip", "Origin, Accept-Encoding", 'W/"1"', undefined, undefined],
    );
    t.ok(await stage.logged({ bytes_out: body.length, cause: "complete" }));
  },

  async "a compressed stream is not held back, and one that breaks does not end cleanly"(t, stage) {
    const { call, peer } = await stage.begin({ fields: TAKES_GZIP });
    peer.write("HTTP/1.1 200 OK\r\nContent-Type: application/ld+json\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n[1\r\n");
    await call.head();
    let body = "";
    while (unzip(body, { finishFlush: constants.Z_SYNC_FLUSH }) !== "[1")
      body += (await call.body.next()).toString("latin1");
    peer.close();
    await t.rejects(call.body.rest(), CUT_SHORT);
  },

  async "a long body is compressed whole for a client that reads late"(t, stage) {
    const text = noise(MB, 2);
    const { call, peer } = await stage.begin({ fields: TAKES_GZIP });
    call.pause();
    peer.write("HTTP/1.0 200 OK\r\nContent-Type: text/plain\r\n\r\n");
    await peer.write(text.slice(0, 200 * KB));
    peer.end(text.slice(200 * KB));
    call.resume();
    t.ok(unzip((await call.response()).body) === text);
  },

  ...needing("trailers", {
    async "trailers follow a compressed body"(t, stage) {
      const { call, peer } = await stage.begin({ fields: { ...TAKES_GZIP, TE: "trailers" } });
      peer.write(
        "HTTP/1.1 200 OK\r\nContent-Type: text/css\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\nLast: 1\r\n\r\n",
      );
      const { body, trailers } = await call.response();
      t.strictSame([unzip(body), trailers.get("last")], ["a", "1"]);
    },
  }),
};

const http1 = {
  ...casesFrom("nothing is compressed", LEFT_ALONE, async (t, stage, { varies, ...row }) => {
    const { fields, body } = await answered(stage, row);
    t.equal(body, row.method === "HEAD" ? "" : (row.body ?? TEXT));
    t.equal(fields.get("content-encoding"), row.fields?.["Content-Encoding"]);
    t.equal(fields.get("vary"), varies && "Accept-Encoding");
  }),

  async "both connections go on after a compressed response"(t, stage) {
    const { session, call, peer } = await stage.begin({ fields: TAKES_GZIP });
    const second = session.send({ host: stage.host });
    peer.respond(200, HTML, TEXT);
    t.equal(unzip((await call.response()).body), TEXT);
    await peer.readHead();
    peer.respond(200, {}, "next");
    t.equal((await second.response()).body, "next");
  },

  async "access lists"(t, stage) {
    const rows = [
      ["/", "127.0.0.66", undefined, 403],
      ["/", "127.0.0.1", "203.0.113.1", 200],
      ["/", "127.0.1.1", "203.0.113.1", 403],
      ["/admin", "127.0.0.1", undefined, 403],
      ["/admin", "127.0.0.8", undefined, 200],
      ["/admin", "127.0.0.9", undefined, 403],
      ["/admin", "127.0.0.1", "198.51.100.7", 403],
      ["/admin", "127.0.1.1", "198.51.100.7:5000, 127.0.1.2", 200],
      ["/admin", "127.0.1.1", "::ffff:198.51.100.7", 200],
      ["/admin", "127.0.1.1", "198.51.100.7, 192.0.2.1", 403],
      ["/admin", "127.0.1.1", "198.51.100.7, unknown", 403],
      ["/x/../admin", "127.0.0.1", undefined, 400],
      ["/admin/open/x", "127.0.0.1", undefined, 200],
      ["/administrators", "127.0.0.1", undefined, 200],
      ...SPELLINGS_OF_GUARDED.map((path) => [path, "127.0.0.1", undefined, 403]),
    ];
    for (const [target, localAddress, chain, status] of rows) {
      const response = await fetch(stage, target, { localAddress, fields: { "X-Forwarded-For": chain } });
      t.equal(response.status, status, `${target} from ${localAddress} for ${chain}`);
    }
  },

  async "error pages stand in for the router's own errors alone"(t, stage) {
    const { fields, body } = await fetch(stage, "/admin");
    t.equal(
      Buffer.from(body, "latin1").toString(),
      `<p>é 403 Forbidden: Requests from this address are not allowed. ${fields.get("x-vcap-request-id")} <!--{{constructor}}-->`,
    );
    t.strictSame(
      [fields.get("content-type"), fields.get("x-cf-routererror")],
      [HTML["Content-Type"], "address_denied"],
    );
    t.match((await stage.fetch()).body, /^404 Not Found: /);
    const looped = await fetch(stage, "/", { fields: { "Router2g-Hops": 16 } });
    t.equal(looped.body, "<p>Requested route (&#39;rules.test&#39;) leads back to the router.");
    t.equal((await answered(stage, { status: 500, body: "the app's" })).body, "the app's");
  },

  async "an escaped prefix is stripped whole, and meets its own route's list"(t, stage) {
    t.has(await seen(stage, "/%61p%49/%7Ex?%61"), { target: "/%7Ex?%61", "x-forwarded-prefix": "/%61p%49" });
    t.has(await seen(stage, "/ap%69?a/b"), { target: "/?a/b" });
    t.equal((await fetch(stage, "/admin/%6fpen")).status, 200);
  },

  async "a stripped path cannot climb above the backend's root"(t, stage) {
    t.equal((await fetch(stage, "/api/../api/x")).status, 400);
    t.has(await seen(stage, "/api/a/../x"), { target: "/a/../x" });
  },

  async "a 304 describes the compressed copy"(t, stage) {
    const answer = (tag) =>
      answered(stage, { asked: { "If-None-Match": tag }, status: 304, fields: { ETag: '"1"' }, body: "" });
    const { fields } = await answer('W/"1"');
    t.strictSame([fields.get("etag"), fields.get("vary")], ['W/"1"', "Accept-Encoding"]);
  },

  async "io_uring is off"(t, stage) {
    t.notOk(stage.daemon.worker.transport.usesIoUring);
  },

  async "a route has its own timeout"(t, stage) {
    t.equal((await fetch(stage, "/brief")).status, 504);
  },

  async "a route catches what no other does"(t, stage) {
    t.has(await seen(stage, "/anywhere/x", { host: stage.host }), { host: stage.host, target: "/x" });
    t.has(await seen(stage, "/anywhere/x"), { target: "/anywhere/x" });
  },
};

runCases(t, { downstreams: PROTOCOL_DOWNSTREAMS, settings, everyDownstream, http1 });

eachTransport(t, async (t, transport) => {
  await t.test("a response gets the rules that its route gained while the app was at work", async (t) => {
    const backend = await startRawBackend(t);
    const routes = [to("edited.test", { response_headers: { add: { "X-Late": "yes" } } })];
    const router = await startRouter(t, { transport, settings: { routes } });
    await router.addRoute("late.test", backend);
    const client = await router.connect();
    t.teardown(() => client.close());
    client.write(formatHead("GET / HTTP/1.1", { Host: "late.test" }));
    const peer = await backend.accept();
    await peer.readHead();
    const { table } = router.worker;
    table.apply({ op: "options", route: "late.test", options: table.match("edited.test", "/").options });
    peer.respond();
    t.equal((await client.readMessage()).fields.get("x-late"), "yes");
  });
});
