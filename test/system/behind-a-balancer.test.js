import { once } from "node:events";
import { Duplex } from "node:stream";
import { setImmediate as nextTurn } from "node:timers/promises";
import tls from "node:tls";
import t from "tap";
import { Http2Session } from "../../testkit/http2-client.js";
import {
  eachTransport,
  formatHead,
  makeCertificate,
  request,
  startApp,
  startDaemon,
  Wire,
} from "../../testkit/index.js";
import { within } from "../../testkit/index.js";
import { BAD_HEADERS, GOOD_HEADERS } from "../../testkit/proxy-headers.js";
import { filesOf, reloadWith } from "../../testkit/reloading.js";

const BALANCER = "127.0.0.2";
const PROXY = "127.0.0.3";
const HSTS = "max-age=3600; includeSubDomains";
const GET = formatHead("GET / HTTP/1.1", { Host: "app.test" });
const [HEADER, CLIENT] = GOOD_HEADERS["1, IPv4"];
const certificate = makeCertificate();
const secureContext = tls.createSecureContext({ ca: certificate.ca });

const app = await startApp(t, {
  handler({ url, headers }, response) {
    if (url === "/own") response.setHeader("Strict-Transport-Security", "max-age=1");
    response.end(`${headers["x-forwarded-for"]} ${headers["x-forwarded-proto"]}`);
  },
});

/** A stream over `wire` whose first write has `header` before it, and is made in pieces that end at `cuts`. */
function prefixed({ socket }, header, cuts) {
  const stream = new Duplex({
    read() {},
    async write(bytes, _encoding, done) {
      const all = Buffer.concat([header, bytes]);
      const ends = [...cuts, all.length];
      [header, cuts] = [Buffer.alloc(0), []];
      for (const [index, end] of ends.entries()) {
        socket.write(all.subarray(ends[index - 1] ?? 0, end));
        if (end < all.length) await nextTurn();
      }
      done();
    },
    destroy: (error, done) => done(socket.destroy() && error),
  });
  socket.on("data", (bytes) => stream.push(bytes)).on("end", () => stream.push(null));
  return stream;
}

/** One request through a balancer. Returns what the app was told of the client. */
async function fetchVia(daemon, { isTls, isHttp2 }, header, cuts = []) {
  const tcp = await daemon.connect({ port: isTls ? daemon.tlsPort : daemon.port, localAddress: BALANCER });
  let stream = prefixed(tcp, header, cuts);
  if (isTls) {
    const ALPNProtocols = [isHttp2 ? "h2" : "http/1.1"];
    stream = tls.connect({ socket: stream, secureContext, servername: "localhost", ALPNProtocols });
    await within(once(stream, "secureConnect"), "a TLS handshake");
  }
  const wire = new Wire(stream, tcp.socket);
  if (!isHttp2) wire.write(GET);
  const session = isHttp2 && new Http2Session(wire, isTls ? "https" : "http");
  const { body } = await (session ? session.send({ host: "app.test" }).response() : wire.readMessage());
  wire.close();
  return body;
}

const WAYS = {
  "HTTP/1.1": {},
  "HTTP/2 by prior knowledge": { isHttp2: true },
  "HTTP/1.1 over TLS": { isTls: true },
  "HTTP/2 over TLS": { isTls: true, isHttp2: true },
};

async function testProxyProtocol(t, daemon) {
  for (const [name, way] of Object.entries(WAYS)) {
    await t.test(`a header before ${name}`, async (t) => {
      const scheme = way.isTls ? "https" : "http";
      for (const [version, [header, address]] of Object.entries(GOOD_HEADERS)) {
        t.equal(await fetchVia(daemon, way, header), `${address ?? BALANCER} ${scheme}`, `version ${version}`);
      }
      for (const [header] of [GOOD_HEADERS["1, IPv4"], GOOD_HEADERS["2, IPv4"]]) {
        const everyByte = Array.from({ length: header.length + 26 }, (_, at) => at + 1);
        for (const cuts of [everyByte, [5], [header.length - 1], [header.length], [header.length + 1]]) {
          t.equal(await fetchVia(daemon, way, header, cuts), `${CLIENT} ${scheme}`, `cut at ${cuts.slice(0, 3)}`);
        }
      }
    });
  }

  await t.test("the header's address decides who is a trusted proxy", async (t) => {
    for (const [address, chain] of [
      [PROXY, `198.51.100.1, ${PROXY}`],
      [CLIENT, CLIENT],
    ]) {
      const wire = await daemon.connect({ localAddress: BALANCER });
      const head = formatHead("GET / HTTP/1.1", { Host: "app.test", "X-Forwarded-For": "198.51.100.1" });
      wire.write(`PROXY TCP4 ${address} 127.0.0.1 1 2\r\n`, head);
      t.equal((await wire.readMessage()).body, `${chain} http`);
    }
  });

  await t.test("a listed address must send a good header, and only one", async (t) => {
    for (const port of [daemon.port, daemon.tlsPort]) {
      for (const [name, header] of Object.entries(BAD_HEADERS)) {
        const wire = await daemon.connect({ port, localAddress: BALANCER });
        wire.write(header, GET);
        t.equal(await wire.readToEnd(), "", name);
      }
      const twice = await daemon.connect({ port, localAddress: BALANCER });
      twice.write(HEADER, HEADER, GET);
      t.equal((await twice.readMessage()).status, 400);
    }
    await daemon.waitForLog({ msg: "closed a connection that did not start with a PROXY header", peer: BALANCER });
  });

  await t.test("no other address is believed", async (t) => {
    t.equal((await request(daemon.port, { host: "app.test" })).body, "127.0.0.1 http");
    for (const port of [daemon.port, daemon.tlsPort]) {
      for (const [header] of [GOOD_HEADERS["1, IPv4"], GOOD_HEADERS["2, IPv4"]]) {
        const wire = await daemon.connect({ port });
        wire.write(header, GET);
        t.match(await wire.readToEnd(), /^$|^HTTP\/1.1 400 /);
      }
    }
  });
}

async function testRedirect(t, daemon) {
  async function fetch(line, fields, open = daemon.connect()) {
    const wire = await open;
    wire.write(formatHead(`${line} HTTP/1.1`, { Host: "app.test", ...fields }));
    const { status, fields: got } = await wire.readMessage(line.split(" ")[0]);
    return [status, got.get("location"), got.get("strict-transport-security")];
  }
  const origin = `https://app.test:${daemon.tlsPort}`;
  const [https, http] = ["https", "http"].map((scheme) => ({ "X-Forwarded-Proto": scheme }));
  const fromProxy = () => daemon.connect({ localAddress: PROXY });

  t.strictSame(await fetch("GET //a%2Fb?c=d", { Host: "app.test:80" }), [301, `${origin}//a%2Fb?c=d`, undefined]);
  t.strictSame(await fetch("HEAD /"), [301, `${origin}/`, undefined]);
  t.strictSame(await fetch("POST /form", { "Content-Length": 5 }), [308, `${origin}/form`, undefined]);
  t.strictSame(await fetch("GET /", { Host: "other.test" }), [404, undefined, undefined], "no redirect to a stranger");
  t.strictSame(await fetch("GET /.well-known/acme-challenge/a-B_9"), [200, undefined, undefined]);
  t.equal((await fetch("GET /.well-known/acme-challenge/../../secret"))[0], 301);
  t.equal((await fetch("GET /", https))[0], 301, "a client's own word does not count");

  t.strictSame(await fetch("GET /", {}, daemon.connectTls()), [200, undefined, HSTS]);
  t.strictSame(await fetch("GET /own", {}, daemon.connectTls()), [200, undefined, "max-age=1"], "the app's own wins");
  t.strictSame(await fetch("GET /", { Host: "other.test" }, daemon.connectTls()), [404, undefined, HSTS]);

  t.strictSame(await fetch("GET /", https, fromProxy()), [200, undefined, HSTS], "a trusted proxy ended TLS");
  t.strictSame(await fetch("GET /", {}, fromProxy()), [301, `${origin}/`, undefined]);
  const reEncrypted = daemon.connectTls({ localAddress: PROXY });
  t.strictSame(await fetch("GET /", http, reEncrypted), [301, `${origin}/`, undefined], "the first hop counts");

  const session = new Http2Session(await daemon.connect(), "https");
  const { status, fields } = await session.send({ host: "app.test" }).response();
  t.strictSame([status, fields.get("location")], [301, `${origin}/`], "a claimed :scheme does not count");
}

async function testStalls(t, daemon) {
  const hello = "\x16\x03\x01\x02\x00\x01\x00";
  const stalls = {
    "a balancer that sends nothing": [daemon.port, BALANCER, ""],
    "half a header of version 1": [daemon.port, BALANCER, HEADER.subarray(0, 20)],
    "half a header of version 2": [daemon.tlsPort, BALANCER, GOOD_HEADERS["2, with TLVs"][0].subarray(0, 99)],
    "a header alone": [daemon.tlsPort, BALANCER, HEADER],
    "a header and half a hello": [daemon.tlsPort, BALANCER, HEADER, hello],
    "half a hello": [daemon.tlsPort, undefined, hello],
    "half the HTTP/2 preface": [daemon.port, undefined, "PRI * HTTP/2"],
  };
  const checks = Object.entries(stalls).map(async ([name, [port, localAddress, ...parts]]) => {
    const wire = await daemon.connect({ port, localAddress });
    wire.write(...parts);
    t.equal(await wire.readToEnd(), "", `${name} is closed`);
  });
  await Promise.all(checks);
}

const shared = { proxy_protocol: [`${BALANCER}/32`], trusted_proxies: [PROXY], routes: [`app.test=${app.address}`] };

eachTransport(t, async (t, transport) => {
  const daemon = await startDaemon(t, { transport, certificate, settings: shared });
  await t.test("the PROXY protocol", (t) => testProxyProtocol(t, daemon));

  const steering = { port: 0, ...filesOf(certificate), redirect: true, hsts: "1h", hsts_subdomains: true };
  await reloadWith(daemon, { ...shared, transport, tls: steering, timeouts: { request_head: "1s" } });
  await t.test("the redirect to HTTPS, and HSTS", (t) => testRedirect(t, daemon));
  await t.test("stalls end with the head timeout", (t) => testStalls(t, daemon));
});
