import { once } from "node:events";
import { connect, createServer } from "node:net";
import t from "tap";
import { eventually, request, startApp, startBus, startDaemon } from "../../testkit/index.js";

const WARMUP_MS = 500;
/** The handshake, the confirmation of the saved table, and the subscriptions. */
const ROUND_TRIPS_AT_START = 3;

/**
 * A way to the bus on which everything for the router, from the first registration on, is held back until `release`.
 * `onSubscribed` is called once the router's first round trips, which its start waits for, have been answered.
 */
async function slowLink(t, bus, onSubscribed) {
  let pongs = 0;
  let held = null;
  let toRouter;
  let isReleased = false;
  const server = createServer((router) => {
    const upstream = connect(Number(new URL(bus.url).port), "127.0.0.1");
    toRouter = router;
    router.pipe(upstream.setNoDelay());
    upstream.on("data", (bytes) => {
      if (held) return held.push(bytes);
      const backlog = isReleased ? -1 : bytes.indexOf("MSG router.register");
      if (backlog !== -1) held = [bytes.subarray(backlog)];
      router.write(backlog === -1 ? bytes : bytes.subarray(0, backlog));
      const before = pongs;
      pongs += bytes.toString().split("PONG").length - 1;
      if (before < ROUND_TRIPS_AT_START && pongs >= ROUND_TRIPS_AT_START) onSubscribed();
    });
    for (const socket of [router, upstream]) {
      socket.on("error", () => {});
      t.teardown(() => socket.destroy());
    }
  });
  await once(server.listen(0, "127.0.0.1").unref(), "listening");
  function release() {
    toRouter.write(Buffer.concat(held));
    [held, isReleased] = [null, true];
  }
  return { url: `nats://127.0.0.1:${server.address().port}`, release };
}

t.test("a cold start is not ready until the workers have the backlog of registrations", async (t) => {
  const [bus, app] = await Promise.all([startBus(t), startApp(t)]);
  const publisher = await bus.connect();
  const uris = Array.from({ length: 3000 }, (_, i) => `${i}.test`);
  const link = await slowLink(t, bus, () => {
    for (const uri of uris) {
      publisher.publish("router.register", JSON.stringify({ host: app.host, port: app.port, uris: [uri] }));
    }
  });
  const daemon = await startDaemon(t, { settings: { nats: [link.url], warmup: `${WARMUP_MS}ms` } });
  const overdue = performance.now() + 2 * WARMUP_MS;

  const passes = async (port, options) => (await request(port, options)).status === 200;
  const signs = {
    health: () => passes(daemon.statusPort, { target: "/health" }),
    ready: () => passes(daemon.statusPort, { target: "/ready" }),
    probe: () => passes(daemon.port, { host: "any.test", fields: { "User-Agent": "HTTP-Monitor/1.1" } }),
    agent: async () => (await daemon.control.call("ports", { action: "look" })).is_warm,
  };
  const early = new Set();
  await eventually(async () => {
    const isOverdue = performance.now() > overdue;
    for (const [name, isReady] of Object.entries(signs)) if (await isReady()) early.add(name);
    return isOverdue;
  }, "the time of the warm-up to pass");
  t.strictSame([...early], []);

  link.release();
  await Promise.all(
    Object.entries(signs).map(async ([name, isReady]) => {
      await eventually(isReady, name);
      t.ok(await passes(daemon.port, { host: uris.at(-1) }), name);
    }),
  );
});
