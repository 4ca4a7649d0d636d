import { randomBytes, X509Certificate } from "node:crypto";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import net from "node:net";
import { join } from "node:path";
import tls from "node:tls";
import t from "tap";
import { makeCertificate, openssl } from "../../testkit/certificates.js";
import { temporaryDirectory } from "../../testkit/files.js";
import { eachTransport } from "../../testkit/transports.js";
import { eventually } from "../../testkit/waiting.js";
import { openRig, Recorder } from "./rig.js";

/** More than the kernel holds for a Unix socket. */
const FLOOD = randomBytes(2 * 1024 * 1024);
const ALERT_RECORD = 21;
const directory = temporaryDirectory();
const newPath = () => join(directory, randomBytes(4).toString("hex"));

/** Self-signed, with no extensions: X.509 version 1, where this OpenSSL still makes it. */
function homeMadeCertificate() {
  const keyFile = newPath();
  const newKey = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", keyFile];
  const request = openssl(["req", "-new", "-config", "/dev/null", "-subj", "/CN=old", ...newKey]);
  return { cert: openssl(["x509", "-req", "-signkey", keyFile], request), key: readFileSync(keyFile) };
}

const [trusted, stranger, homeMade] = [makeCertificate(), makeCertificate(), homeMadeCertificate()];

async function listening(t, server, where = { port: 0, host: "127.0.0.1" }) {
  await once(server.listen(where), "listening");
  t.teardown(() => void server.close());
  return server.address().port;
}

const greet = (socket) => socket.on("error", () => {}).end(socket.isSessionReused() ? "again" : "hello");

eachTransport(t, async (t, name) => {
  const rig = await openRig(name, { client: 60_000, backend: 100 });
  const { transport } = rig;
  transport.setBackendTls({ ca: trusted.ca, identity: null });
  t.teardown(() => rig.listener.close());
  t.afterEach(() => eventually(() => transport.openLinks() === 0, "every link to close"));

  /** Resolves to all that the peer says, or to the fault. */
  async function dial(address, port, target = null) {
    const heard = new Recorder();
    const link = transport.connect(address, port, heard, target && { name: "a.test", offersHttp2: false, ...target });
    const outcome = await heard.saw("");
    if (outcome === "connect") await heard.saw("end");
    link.close();
    return outcome === "connect" ? heard.text : outcome;
  }

  t.test("a Unix socket relays both ways, and closes by halves", async (t) => {
    const [client, backend] = [await rig.client(), await rig.backend(newPath())];
    for (const [source, sink] of [
      [client, backend],
      [backend, client],
    ]) {
      source.heard.onNextData = () => source.link.relay(sink.link, FLOOD.length);
      source.peer.write("<");
      await source.heard.received(1);
      source.peer.write(FLOOD, ">");
      t.ok((await sink.peer.readBytes(FLOOD.length)).equals(FLOOD));
      t.equal(await source.heard.received(2), "<>");
    }
    backend.link.end();
    t.equal(await backend.peer.readToEnd(), "");
    backend.peer.end("last");
    await backend.heard.saw("end");
    t.equal(backend.heard.text, "<>last");
    for (const { link } of [client, backend]) link.close();
  });

  t.test("a Unix socket can be one side of a tunnel", async (t) => {
    const [client, backend] = [await rig.client(), await rig.backend(newPath())];
    transport.join(
      { link: client.link, early: null },
      { link: backend.link, early: null },
      { group: 0, hasFrames: false, note: "" },
    );
    backend.peer.end("down");
    t.equal(await client.peer.readToEnd(), "down");
    client.peer.end("up");
    t.equal(await backend.peer.readToEnd(), "up");
    t.has(await rig.nextSummary(), { endedBy: "backend", fault: null, bytesIn: 2, bytesOut: 4 });
  });

  t.test("a Unix socket ends when it is reset, stalls, or loses its peer", async (t) => {
    const reset = await rig.backend(newPath());
    reset.link.reset();
    t.equal(await reset.peer.readToEnd(), "");

    const [stalled, lost] = [await rig.backend(newPath()), await rig.backend(newPath())];
    stalled.peer.pause();
    lost.peer.socket.write("answer");
    lost.peer.socket.destroy();
    for (const { link } of [stalled, lost]) link.write(FLOOD, 0, FLOOD.length);
    t.equal(await stalled.heard.saw("fault"), "fault STALLED");
    t.same([await lost.heard.saw("fault"), lost.heard.text], ["fault EPIPE", "answer"]);
  });

  t.test("a path that leads to no server is a fault", async (t) => {
    const file = newPath();
    writeFileSync(file, "");
    t.equal(await dial(`unix:${newPath()}`, 0), "fault ENOENT");
    t.equal(await dial(`unix:${file}`, 0), "fault ECONNREFUSED");
    t.equal(await dial(`unix:${newPath().padEnd(200, "x")}`, 0), "fault EINVAL");
  });

  t.test("a Unix socket's full backlog is a fault", async (t) => {
    const path = newPath();
    const server = net.createServer((socket) => socket.end("hello"));
    await listening(t, server, { path, backlog: 1 });
    const outcomes = await Promise.all(Array.from({ length: 6 }, () => dial(`unix:${path}`, 0)));
    t.same([outcomes[0], outcomes.at(-1)], ["hello", "fault EAGAIN"]);
  });

  t.test("TLS runs over a Unix socket", async (t) => {
    const path = newPath();
    await listening(t, tls.createServer({ cert: trusted.cert, key: trusted.key }, greet), { path });
    t.equal(await dial(`unix:${path}`, 0, { name: "localhost" }), "hello");
  });

  for (const maxVersion of ["TLSv1.2", "TLSv1.3"]) {
    t.test(`a link can be reset as its handshake ends, in ${maxVersion}`, async (t) => {
      const server = tls.createServer({ cert: trusted.cert, key: trusted.key, maxVersion }, greet);
      const port = await listening(t, server);
      const heard = new Recorder();
      const { onConnect } = heard;
      const link = transport.connect("127.0.0.1", port, heard, { name: "localhost", offersHttp2: false });
      heard.onConnect = () => (link.reset(), onConnect());
      await heard.saw("connect");
      await eventually(() => transport.openLinks() === 0, "the link to close");
      t.same([heard.events, heard.text], [["connect"], ""]);
    });

    t.test(`an unverified target may show any certificate, and vouches for no other, in ${maxVersion}`, async (t) => {
      for (const [{ cert, key }, refusal] of [
        [trusted, "fault TLS_WRONG_NAME"],
        [stranger, "fault TLS_UNTRUSTED"],
        [homeMade, "fault TLS_UNTRUSTED"],
      ]) {
        const port = await listening(t, tls.createServer({ cert, key, maxVersion }, greet));
        const outcomes = [];
        for (const isUnverified of [true, false, true]) outcomes.push(await dial("127.0.0.1", port, { isUnverified }));
        t.same(outcomes, ["hello", refusal, "hello"]);
      }
    });
  }

  t.test("an unverified target must still hold the key of its certificate", async (t) => {
    const port = await listening(
      t,
      tls.createServer({ cert: stranger.cert, key: stranger.key, maxVersion: "TLSv1.2" }, greet),
    );
    const keyOf = ({ cert }) => new X509Certificate(cert).publicKey.export({ type: "spki", format: "der" });
    // TLS 1.2 sends the certificate in the clear, so its key can be swapped. Only an alert in reply shows the check.
    const impostor = net.createServer((client) => {
      const server = net.connect(port, "127.0.0.1").on("error", () => {});
      client.on("error", () => {}).on("close", () => server.destroy());
      client.once("data", (hello) => server.write(hello));
      server.once("data", (flight) => {
        keyOf(trusted).copy(flight, flight.indexOf(keyOf(stranger)));
        client.once("data", ([type]) => (impostor.emit("reply", type), client.destroy())).write(flight);
      });
    });
    const replied = once(impostor, "reply");
    t.match(await dial("127.0.0.1", await listening(t, impostor), { isUnverified: true }), /^fault TLS_/);
    t.same(await replied, [ALERT_RECORD]);
  });

  t.test("a link knows its own address while it is open", async (t) => {
    const [client, backend, local] = [await rig.client("TLSv1.3"), await rig.backend(), await rig.backend(newPath())];
    const links = [client.link, backend.link, local.link];
    const addresses = () => links.map((link) => link.localAddress());
    t.same(addresses(), [`127.0.0.1:${rig.port}`, `127.0.0.1:${backend.peer.socket.remotePort}`, ""]);
    for (const link of links) link.close();
    t.same(addresses(), ["", "", ""]);
  });
});
