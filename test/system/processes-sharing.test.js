import t from "tap";
import { eachTransport, eventually, request, startApp, startDaemon, TRANSPORTS } from "../../testkit/index.js";

const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
const timeouts = { request_head: "5m" };

/** Opens connections, a hundred at a time, and holds them until the test ends. */
async function hold(t, daemon, count, text = "") {
  const wires = [];
  const open = async () => {
    const wire = await daemon.connect();
    if (text) wire.write(text);
    return wire;
  };
  t.teardown(() => wires.forEach((wire) => wire.close()));
  while (wires.length < count) {
    const wave = Array.from({ length: Math.min(100, count - wires.length) }, open);
    wires.push(...(await Promise.all(wave)));
  }
  return wires;
}

async function untilHeld(daemon, total) {
  let counts;
  const probe = async () => sum((counts = (await daemon.status()).workers.map((one) => one.connections))) === total;
  await eventually(probe, () => `${total} connections; the workers hold ${counts}`);
  return counts;
}

for (const workers of [2, 4]) {
  const { skip } = TRANSPORTS.find(({ name }) => name === "native");
  t.test(`6,000 connections spread over ${workers} native workers`, { skip }, async (t) => {
    const daemon = await startDaemon(t, { transport: "native", settings: { workers, timeouts } });
    await hold(t, daemon, 6000);
    const counts = await untilHeld(daemon, 6000);
    const even = counts.every((count) => Math.abs((count * workers) / 6000 - 1) <= 0.2);
    t.ok(even, `each is within 20% of the mean: ${counts}`);
  });
}

eachTransport(t, async (t, transport) => {
  await t.test("a worker near its file limit leaves connections to the other, and none is lost", async (t) => {
    const wrapper = ["prlimit", "--nofile=400"];
    const daemon = await startDaemon(t, { transport, settings: { workers: 2, timeouts }, wrapper });
    await daemon.addRoute("a.test", await startApp(t));
    // With one frozen, the other has no share to keep to, and only its limit holds it back.
    const [{ pid }] = (await daemon.status()).workers;
    process.kill(pid, "SIGSTOP");
    const wires = await hold(t, daemon, 280, "POST / HTTP/1.1\r\nHost: a.test\r\nContent-Length: 1\r\n\r\n");
    await eventually(async () => (await daemon.status()).workers[1].connections > 100, "the other worker to fill");
    process.kill(pid, "SIGCONT");
    await untilHeld(daemon, 280);
    for (const wire of wires) wire.write("a");
    const responses = await Promise.all(wires.map((wire) => wire.readMessage()));
    t.strictSame([...new Set(responses.map(({ status }) => status))], [200]);
  });

  await t.test("a frozen worker does not keep the other from accepting", async (t) => {
    const daemon = await startDaemon(t, { transport, settings: { workers: 2, timeouts } });
    process.kill((await daemon.status()).workers[0].pid, "SIGSTOP");
    await hold(t, daemon, 200);
    t.equal((await request(daemon.port, { host: "a.test" })).status, 404);
  });
});
