import t from "tap";
import { eachTransport, eventually, freeze, startApp, startDaemon, TRANSPORTS } from "../../testkit/index.js";
import { assertSpread, hold, timeouts, untilHeld } from "./held-connections.js";

const { skip } = TRANSPORTS.find(({ name }) => name === "native");
t.test("connections spread over native workers", { skip }, (t) => assertSpread(t, 2, 1500));

eachTransport(t, async (t, transport) => {
  await t.test("a worker near its file limit leaves connections to the other, and none is lost", async (t) => {
    const wrapper = ["prlimit", "--nofile=400"];
    const daemon = await startDaemon(t, { transport, settings: { workers: 2, timeouts }, wrapper });
    await daemon.addRoute("a.test", await startApp(t));
    // With one frozen, the other has no share to keep to, and only its limit holds it back.
    const [{ pid }] = (await daemon.status()).workers;
    await freeze(pid);
    const wires = await hold(t, daemon, 280, "POST / HTTP/1.1\r\nHost: a.test\r\nContent-Length: 1\r\n\r\n");
    await eventually(async () => (await daemon.status()).workers[1].connections > 100, "the other worker to fill");
    process.kill(pid, "SIGCONT");
    await untilHeld(daemon, 280);
    for (const wire of wires) wire.write("a");
    const responses = await Promise.all(wires.map((wire) => wire.readMessage()));
    t.strictSame([...new Set(responses.map(({ status }) => status))], [200]);
  });
});
