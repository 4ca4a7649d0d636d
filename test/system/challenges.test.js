// A real Pebble validates through a gate, so that an order can be kept open while the router is looked at.
import { once } from "node:events";
import net from "node:net";
import t from "tap";
import { latch } from "#lib/base/waiting";
import { eventually, request, startApp, startDaemon } from "../../testkit/index.js";
import { startPebble } from "../../testkit/pebble.js";
import { eachTransport } from "../../testkit/transports.js";

/** Passes connections on to the port `gate.target`, when `gate.latch` is open. */
async function startGate(t) {
  const paths = new Map();
  const pathFor = async (host) => {
    await eventually(() => paths.has(host), `the authority to validate ${host}`);
    return paths.get(host);
  };
  const gate = { latch: latch(), pathFor };
  const server = net.createServer((client) => {
    client.on("error", () => {}).unref();
    client.once("data", async (head) => {
      client.pause().unshift(head);
      const [, path, host] = /^GET (\S+).*^Host: ([^:\r]+)/ms.exec(String(head));
      paths.set(host, path);
      await gate.latch.opened;
      const router = net.connect(gate.target, "127.0.0.1").on("error", () => client.destroy());
      client.pipe(router).pipe(client);
    });
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.teardown(() => server.close());
  return Object.assign(gate, { port: server.address().port });
}

eachTransport(t, async (t, transport) => {
  const [gate, app] = await Promise.all([startGate(t), startApp(t)]);
  const pebble = await startPebble(t, { httpPort: gate.port, blocked: ["blocked.example.com"] });
  const daemon = await startDaemon(t, { transport, settings: { acme: pebble.settings, tls: { port: 0 } } });
  gate.target = daemon.port;
  const certs = async () => JSON.parse((await daemon.run("certs", "--json")).stdout);
  const entryOf = async (name) => (await certs()).find(({ names }) => names.includes(name));
  const explained = async (name) => (await daemon.run("explain", `https://${name}/`)).stdout;
  const fetchSecurely = (host) => request(daemon.tlsPort, { host, tls: { servername: host, ca: pebble.root } });

  await t.test("a handshake that comes during an order gets its certificate", async (t) => {
    const name = "shop.example.com";
    await t.rejects(fetchSecurely(name), "before it has a route");
    t.strictSame(await certs(), [], "and that orders nothing");
    await daemon.addRoute(name, app);
    await gate.pathFor(name);
    const response = fetchSecurely(name);
    t.match(await entryOf(name), { source: "acme", state: "ordering", not_after: null });
    t.match(
      await explained(name),
      /Certificate +none fits and there is no default.*\nOrder +shop\.example\.com: ordering/,
    );
    t.match(await explained(name), /Result +no request is sent/);
    gate.latch.open();
    t.equal((await response).status, 200);
    t.match(await entryOf(name), { source: "acme", origin: pebble.directory, not_after: Number });
    t.match(await explained(name), /Certificate +shop\.example\.com, from https:.*; it ends in \d+d/);
  });

  // The rest is the master's doing.
  if (transport !== "portable") return;

  await t.test("certs and the metrics quote an authority that refuses", async (t) => {
    const name = "blocked.example.com";
    await daemon.addRoute(name, app);
    await eventually(async () => (await entryOf(name))?.state === "failing", "the order to fail");
    t.match(await entryOf(name), { attempts: 1, last_error: /forbidden by policy/ });
    t.match(
      (await daemon.run("certs")).stdout,
      /^blocked\.example\.com: failing, 1 failed attempt.*forbidden by policy/m,
    );
    const { body } = await request(daemon.statusPort, { host: "localhost", target: "/metrics" });
    t.match(
      body,
      /^router2g_acme_order_error_info\{name="blocked\.example\.com",error=".*forbidden by policy.*"\} 1$/m,
    );
    t.match(body, /^router2g_certificates\{source="acme"\} 1$/m);
  });

  await t.test("a challenge is answered by a worker's replacement, and after an upgrade", async (t) => {
    const host = "later.example.com";
    gate.latch = latch();
    await daemon.addRoute(host, app);
    const target = await gate.pathFor(host);
    const answer = async () => (await request(daemon.port, { host, target })).body;
    const keyAuthorization = await answer();
    t.ok(keyAuthorization.startsWith(`${target.split("/").at(-1)}.`));

    process.kill((await daemon.status()).workers[0].pid, "SIGKILL");
    await daemon.waitForLog("replaced a worker");
    const toOldWorker = await daemon.connect();
    t.teardown(() => toOldWorker.close());
    t.equal(await answer(), keyAuthorization);
    // With the authority frozen, the next master cannot learn the challenge by resuming the order.
    pebble.server.signal("SIGSTOP");
    t.teardown(() => pebble.server.signal("SIGCONT"));
    t.equal((await daemon.run("upgrade")).code, 0);
    t.equal(await answer(), keyAuthorization);

    pebble.server.signal("SIGCONT");
    await daemon.addRoute("last.example.com", app);
    toOldWorker.write(`GET ${await gate.pathFor("last.example.com")} HTTP/1.1\r\nHost: last.example.com\r\n\r\n`);
    t.match((await toOldWorker.readMessage("GET")).body, /^[\w-]+\.[\w-]{43}$/, "an old worker answers a later one");
  });
});
