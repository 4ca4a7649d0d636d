import { once } from "node:events";
import { connect, createServer } from "node:net";
import t from "tap";
import { intervalAskedFor } from "#lib/cli/register/bus-announcer";
import { addressFacing, countConnections, probe } from "#lib/cli/register/port";
import { closedPort, eventually, startRawBackend } from "../../testkit/index.js";

t.test("the heartbeat that a router asks for", async (t) => {
  const asked = (interval, threshold) =>
    intervalAskedFor(
      JSON.stringify({ minimumRegisterIntervalInSeconds: interval, pruneThresholdInSeconds: threshold }),
    );
  t.equal(asked(20, 120), 20_000);
  t.equal(asked(5, 3), 1000, "never more than a third of the time to expiry");
  t.equal(asked(1e-9), 30, "never a flood");
  t.same(
    [asked(0), asked("soon", null), ...["", "null", '{"version":0.98}'].map(intervalAskedFor)],
    Array(5).fill(Infinity),
  );
});

t.test("an app's port", async (t) => {
  const app = await startRawBackend(t);
  t.equal(await countConnections(app), 0);
  const client = connect(app.port, app.host);
  await once(client, "connect");
  await eventually(async () => (await countConnections(app)) === 2, "both ends of the connection to be counted");
  client.destroy();
  await eventually(async () => (await countConnections(app)) === 0, "the count to fall");
  t.equal(await probe(app), "open");
  t.equal(await probe(closedPort(t)), "closed");
});

t.test("a connection that has ended counts until the app has read its last bytes", async (t) => {
  const server = createServer({ pauseOnConnect: true, allowHalfOpen: true }).listen(0, "127.0.0.1");
  await once(server, "listening");
  const app = { host: "127.0.0.1", port: server.address().port };
  const client = connect(app).end("a close frame");
  const [[socket]] = await Promise.all([once(server, "connection"), once(client, "finish")]);
  t.teardown(() => [socket.destroy(), client.destroy(), server.close()]);
  await eventually(async () => (await countConnections(app)) === 1, "the app's end alone to be counted");
  await once(socket.resume(), "end");
  t.equal(await countConnections(app), 0);
});

t.test("a bus on loopback is faced from loopback", async (t) => {
  for (const host of ["localhost", "127.0.0.2", "::1"]) t.equal(await addressFacing(host), "127.0.0.1");
});
