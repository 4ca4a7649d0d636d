// Where the `nats` package and its server do what one would not expect.
import { createServer } from "node:net";
import { TLSSocket } from "node:tls";
import t from "tap";
import { BusDialler } from "#lib/registry/bus/dialler";
import { DEFAULT_SETTINGS } from "#lib/config/router-settings";
import * as support from "../../testkit/index.js";
import { routesOf, untilRouted } from "../../testkit/operator.js";

const { eventually, MB, openSockets, spawnCommand, startBus, startConfiguredBus, startDaemon, within } = support;
const TLS_INFO = 'INFO {"tls_required":true,"version":"2.10.0"}\r\n';
const { host, port } = await support.startApp(t);
const announcement = (uri) => ({ host, port, uris: [uri] });
const dial = (url, overrides, bus) =>
  new BusDialler({ nats: [url], bus: { ...DEFAULT_SETTINGS.bus, ...bus } }, overrides).dial();

t.test("a try at a frozen server leaves no socket open", async (t) => {
  const bus = await startBus(t);
  await support.freeze(bus.pid);
  const before = openSockets(process.pid);
  for (let tries = 0; tries < 3; tries++) t.has(await dial(bus.url, { timeout: 50 }), [{ cause: "TIMEOUT" }]);
  const left = openSockets(process.pid).filter((socket) => !before.includes(socket));
  t.same(left, []);
});

t.test("nor does one that falls silent in the handshake", async (t) => {
  const backend = await support.startRawBackend(t);
  const outcome = dial(backend.address, { timeout: 500 });
  const peer = await backend.accept();
  peer.write(TLS_INFO);
  t.has(await outcome, [{ cause: "TIMEOUT" }]);
  t.ok(await peer.ended());
});

t.test("a frozen server is given up, even with bytes waiting to go to it", async (t) => {
  const bus = await startBus(t);
  const connection = await dial(bus.url, { pingInterval: 100 });
  await support.freeze(bus.pid);
  for (let count = 0; count < 32; count++) connection.publish("filler", Buffer.alloc(MB));
  await t.resolves(within(connection.closed(), "the connection to end"));
});

t.test("a server with a name is asked for by that name", async (t) => {
  const { cert, key, ca, caFile } = support.makeCertificate();
  const asked = [];
  const SNICallback = (name, done) => (asked.push(name), done(null));
  // Debian's nats-server cannot choose by name, so this plays its first line and its handshake.
  const server = createServer((socket) => {
    socket.write(TLS_INFO, () => {
      const secured = new TLSSocket(socket, { isServer: true, cert, key, SNICallback });
      secured.on("error", () => {}).once("data", () => secured.write("PONG\r\n"));
    });
  });
  const bus = await support.listen(t, server, {});
  for (const name of ["localhost", bus.host]) await (await dial(`tls://${name}:${bus.port}`, {}, { ca })).close();
  t.same(asked.splice(0), ["localhost"]);

  const env = { ROUTER2G_BUS_CA: caFile };
  const command = spawnCommand(["config", "cluster", "--nats", `tls://localhost:${bus.port}`], { env });
  t.teardown(() => command.close());
  t.equal(await eventually(() => asked[0], "a name from `config cluster`"), "localhost");
});

t.test("a server's own words are the cause of its refusal", async (t) => {
  const { bus } = await startConfiguredBus(t, "max_connections: 1");
  await bus.connect();
  // Now and then the close overtakes the words.
  const isNamed = async () => /maximum connections exceeded/.test((await dial(bus.url))[0].cause);
  await t.resolves(eventually(isNamed, "the cause"));
});

t.test("even if it has closed before the client's first write", async (t) => {
  const refuse = (socket) => {
    socket.write(`INFO {"version":"2.10.0"}\r\n-ERR 'no room'\r\n`);
    socket.destroy();
  };
  const bus = await support.listen(t, createServer(refuse), {});
  t.match(await dial(bus.address), [{ cause: /no room/ }]);
});

t.test("a router that is cut off as a slow consumer keeps its routes, and asks for the rest", async (t) => {
  const { bus } = await startConfiguredBus(t, "max_payload: 1MB, max_pending: 2MB");
  const daemon = await startDaemon(t, { args: ["--nats", bus.url] });
  const { master } = await daemon.status();
  await bus.publish("router.register", announcement("a.test"));
  await untilRouted(daemon, "a.test");
  const app = await bus.connect();
  const callback = () => app.publish("router.register", JSON.stringify(announcement("b.test")));
  app.subscribe("router.start", { callback });
  await app.flush();

  await support.freeze(master.pid);
  for (let count = 0; count < 64; count++) await bus.publish("router.unregister", Buffer.alloc(MB / 2));
  process.kill(master.pid, "SIGCONT");
  await daemon.waitForLog("lost the bus");
  await untilRouted(daemon, "b.test");
  t.ok("a.test" in (await routesOf(daemon)));
});

t.test("a server that only offers TLS is spoken to in it, and has to be trusted", async (t) => {
  const { certFile, keyFile, ca } = support.makeCertificate();
  const { bus } = await startConfiguredBus(
    t,
    `allow_non_tls: true\ntls { cert_file: "${certFile}", key_file: "${keyFile}" }`,
  );
  t.match(await dial(bus.url), [{ advice: /bus\.ca/ }]);
  await t.resolves((await dial(bus.url, {}, { ca })).close());
});
