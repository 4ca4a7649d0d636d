import { X509Certificate } from "node:crypto";
import { Duplex } from "node:stream";
import t from "tap";
import { HANDSHAKE_WAIT_MS, MOST_WAITING_HANDSHAKES } from "#lib/proxy/downstream/waiting-handshakes";
import { makeCertificate } from "../../testkit/certificates.js";
import { elapse } from "../../testkit/clock.js";
import { startRouter } from "../../testkit/in-process-router.js";
import { GOOD_HEADERS } from "../../testkit/proxy-headers.js";
import { runCases } from "../../testkit/stage.js";
import { eachTransport } from "../../testkit/transports.js";
import { eventually } from "../../testkit/waiting.js";
import { connect, inRecords, recordHello, request } from "../../testkit/wire.js";

const PATH = "/.well-known/acme-challenge/";
const ACME = "acme-tls/1";
const [certificate, proof] = [makeCertificate(), makeCertificate({ names: ["new.test"] })];
const ALPN_CHALLENGE = { type: "tls-alpn-01", name: "new.test", identity: { chain: proof.cert, key: proof.key } };

const httpChallenge = (name) => ({ type: "http-01", name, token: "ours", keyAuthorization: "ours.thumbprint" });
const offer = ({ worker }, challenge, isOffered = true) => worker.apply({ type: "challenge", challenge, isOffered });
const setAwaited = ({ worker }, name, isAwaited) => worker.apply({ type: "awaited-name", name, isAwaited });
const untilWaiting = ({ worker }, count) =>
  eventually(() => worker.clients.waitingHandshakes.size === count, `${count} handshakes to wait`);
const shows = (wire, { cert }) => wire.socket.getPeerCertificate().raw.equals(new X509Certificate(cert).raw);

function shakeHands(router, servername, ALPNProtocols, { beneath, ...tls } = {}) {
  return connect({
    port: router.tlsPort,
    beneath,
    tls: { servername, ALPNProtocols, rejectUnauthorized: false, ...tls },
  });
}

/** Sends `prefix`, and then the hello in several records and reads. */
const inPieces = (prefix) => (tcp) => {
  let isFirst = true;
  const wire = new Duplex({
    read() {},
    async write(bytes, _encoding, done) {
      if (isFirst) bytes = Buffer.concat([prefix, inRecords(bytes, 100)]);
      const step = isFirst ? 67 : bytes.length;
      isFirst = false;
      for (let at = 0; at < bytes.length; at += step) {
        tcp.write(bytes.subarray(at, at + step));
        await elapse(0);
      }
      done();
    },
  });
  tcp.on("data", (bytes) => wire.push(bytes)).on("end", () => wire.push(null));
  return wire;
};

runCases(t, {
  everyDownstream: {
    async "HTTP-01 is answered for our token and its name, and all else goes to the app"(t, stage) {
      const ours = { target: `${PATH}ours` };
      offer(stage.daemon, httpChallenge(stage.host));
      t.match(await stage.fetch(ours), { status: 200, body: /^ours\.thumbprint$/ }, "with no route");
      t.equal((await stage.fetch({ ...ours, host: `${stage.host.toUpperCase()}:80` })).status, 200);
      t.equal((await stage.fetch({ ...ours, host: "other.test" })).status, 404);

      const backend = await stage.backend();
      t.equal((await stage.fetch(ours)).body, "ours.thumbprint", "with a route");
      const reachesApp = async (request) => {
        const call = await stage.send(request);
        const peer = await backend.accept();
        await peer.readHead();
        peer.respond(200, { Connection: "close" }, "the app's");
        return (await call.response()).body === "the app's";
      };
      t.ok(await reachesApp({ target: `${PATH}theirs` }));
      t.ok(await reachesApp({ ...ours, method: "DELETE" }));
      offer(stage.daemon, httpChallenge(stage.host), false);
      t.ok(await reachesApp(ours), "once it is withdrawn");
    },
  },
});

eachTransport(t, async (t, transport) => {
  await t.test("challenges pass every check that stops a client", async (t) => {
    const { certFile: cert, keyFile: key, caFile } = certificate;
    const tls = { port: 0, cert, key, redirect: true, client_auth: "require", client_ca: caFile };
    const settings = { tls, access: { deny: ["127.0.0.1"] }, limits: { client_connections: 1, client_rate: 1 } };
    const router = await startRouter(t, { transport, settings });
    const first = await router.connect();
    t.teardown(() => first.close());
    offer(router, httpChallenge("new.test"));
    offer(router, ALPN_CHALLENGE);
    setAwaited(router, "new.test", true);

    const ask = (token) => request(router.port, { host: "new.test", target: PATH + token });
    t.ok((await ask("theirs")).status >= 400);
    for (let time = 0; time < 3; time++) t.equal((await ask("ours")).body, "ours.thumbprint");

    for (const maxVersion of ["TLSv1.2", "TLSv1.3"]) {
      const wire = await shakeHands(router, "new.test", [ACME], { maxVersion });
      t.ok(shows(wire, proof), maxVersion);
      t.equal(wire.socket.alpnProtocol, ACME);
      const session = wire.socket.getSession();
      wire.write(`GET ${PATH}ours HTTP/1.1\r\nHost: new.test\r\n\r\n`);
      t.equal(await wire.readSome(), null, "nothing follows the handshake");
      const again = await shakeHands(router, "new.test", [ACME], { maxVersion, session: wire.session ?? session });
      t.equal(again.socket.isSessionReused(), false);
      for (const each of [wire, again]) each.close();
    }
    await eventually(() => router.worker.transport.openLinks() === 1, "the authority's connections to close");
  });

  await t.test("behind a PROXY header, with a hello in pieces", async (t) => {
    const router = await startRouter(t, { transport, certificate, settings: { proxy_protocol: ["127.0.0.1"] } });
    const beneath = inPieces(GOOD_HEADERS["1, IPv4"][0]);
    offer(router, ALPN_CHALLENGE);
    t.ok(shows(await shakeHands(router, "new.test", [ACME], { beneath }), proof));
    setAwaited(router, "new.test", true);
    const held = shakeHands(router, "new.test", ["http/1.1"], { beneath });
    await untilWaiting(router, 1);
    setAwaited(router, "new.test", false);
    t.ok(shows(await held, certificate));
  });

  const router = await startRouter(t, { transport, certificate });

  await t.test("only an authority that asks for the name gets the challenge's certificate", async (t) => {
    offer(router, ALPN_CHALLENGE);
    for (const protocols of [undefined, ["http/1.1"], [ACME, "http/1.1"]]) {
      t.ok(shows(await shakeHands(router, "new.test", protocols), certificate), String(protocols));
    }
    const refusal = { code: /NO_APPLICATION_PROTOCOL/ };
    await t.rejects(shakeHands(router, "other.test", [ACME]), refusal);
    offer(router, ALPN_CHALLENGE, false);
    await t.rejects(shakeHands(router, "new.test", [ACME]), refusal);
  });

  await t.test("a handshake waits only for an awaited name, and only for a while", async (t) => {
    setAwaited(router, "*.new.test", true);
    for (const name of ["new.test", "a.b.new.test", undefined])
      t.ok(shows(await shakeHands(router, name), certificate));
    const held = shakeHands(router, "a.new.test");
    await untilWaiting(router, 1);
    await elapse(HANDSHAKE_WAIT_MS / 2);
    await untilWaiting(router, 1);
    await elapse(HANDSHAKE_WAIT_MS / 2);
    const wire = await held;
    wire.write("GET / HTTP/1.1\r\nHost: a.new.test\r\n\r\n");
    t.equal((await wire.readMessage("GET")).status, 404, "and is then served as usual");
  });

  await t.test("waiting is bounded in bytes and in number, and a client that leaves frees its place", async (t) => {
    setAwaited(router, "busy.test", true);
    const hello = await recordHello("busy.test");
    const wires = [];
    while (wires.length < MOST_WAITING_HANDSHAKES) {
      wires.push(await connect({ port: router.tlsPort }));
      wires.at(-1).write(hello);
    }
    await untilWaiting(router, MOST_WAITING_HANDSHAKES);
    t.ok(shows(await shakeHands(router, "busy.test"), certificate), "one more goes on at once");
    wires[0].write(Buffer.alloc(16 * 1024, 23));
    await untilWaiting(router, MOST_WAITING_HANDSHAKES - 1);
    wires.forEach((wire, index) => (index % 2 ? wire.close() : wire.reset()));
    await untilWaiting(router, 0);
    t.strictSame(
      router.logs.filter(({ level }) => level >= 50),
      [],
    );
  });
});
