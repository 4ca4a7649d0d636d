import t from "tap";
import { eventually, request, startApp, startBus, startDaemon } from "../../testkit/index.js";
import { parseMetrics } from "../../testkit/metrics.js";
import { startTraffic, untilAnswers } from "../../testkit/operator.js";

const status = { user: "u", password: "p" };

async function waited(daemon) {
  const url = `http://127.0.0.1:${daemon.statusPort}/metrics`;
  const response = await fetch(url, { headers: { authorization: `Basic ${btoa("u:p")}` } });
  const samples = Object.entries(parseMetrics(await response.text()));
  return samples.find(([name]) => name.includes('"request_waited"'))[1];
}

/** Returns what `send` does, once `count` more requests have begun to wait. */
async function parked(daemon, count, send) {
  await daemon.status();
  const before = await waited(daemon);
  const calls = await send();
  await eventually(async () => (await waited(daemon)) === before + count, `${count} requests to wait`);
  return calls;
}

t.test(
  "explain says that a request would wait, and one waits for a route whose only endpoint is drained",
  async (t) => {
    const daemon = await startDaemon(t, { settings: { status, timeouts: { next_endpoint: "2m" } } });
    const [leaving, next] = await Promise.all([startApp(t), startApp(t, { name: "next" })]);
    await daemon.addRoute("a.test/api", leaving);
    await daemon.removeRoute("a.test/api");
    t.match((await daemon.run("explain", "http://a.test/api")).stdout, "timeouts.next_endpoint");

    await daemon.addRoute("drained.test", leaving);
    t.match(await daemon.run("drain", "drained.test", leaving.address), { code: 0 });
    const [kept] = await parked(daemon, 1, () => [request(daemon.port, { host: "drained.test" })]);
    await daemon.addRoute("drained.test", next);
    t.equal((await kept).body, "next");
  },
);

t.test("steady traffic sees no error while a one-instance app restarts on the bus", async (t) => {
  const bus = await startBus(t);
  const settings = { status, workers: 2, nats: [bus.url], warmup: "0s", timeouts: { next_endpoint: "2m" } };
  const daemon = await startDaemon(t, { settings });
  const tell = (subject, { host, port }) => bus.publish(subject, { host, port, uris: ["a.test"] });
  let app = await startApp(t);
  await tell("router.register", app);
  await untilAnswers(daemon, "a.test", 200);
  const traffic = startTraffic(t, daemon, "a.test", 4);
  for (let restart = 0; restart < 3; restart++) {
    await traffic.flowing();
    await parked(daemon, 4, () => tell("router.unregister", app));
    await app.close();
    app = await startApp(t);
    await tell("router.register", app);
  }
  await traffic.flowing();
  t.strictSame(Object.keys(await traffic.stop()), ["200"]);
});
