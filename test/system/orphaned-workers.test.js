import t from "tap";
import { eventually, freeze, isAlive, startDaemon, startRawBackend } from "../../testkit/index.js";

t.jobs = 2;

async function killMaster(daemon, { pid }) {
  const from = daemon.logs.length;
  process.kill(pid, "SIGKILL");
  await daemon.waitForLog("ready", { from });
}

t.test("a worker that hangs with its master dead is killed, and one that works is not", async (t) => {
  const backend = await startRawBackend(t);
  const settings = { workers: 2, hung_worker_time: "5s", routes: [`a.test=${backend.address}`] };
  const daemon = await startDaemon(t, { settings });
  const { master, workers } = await daemon.status();
  await freeze(workers[0].pid);
  const client = await daemon.connect();
  client.write("GET / HTTP/1.1\r\nHost: a.test\r\n\r\n");
  const upstream = await backend.accept();
  await upstream.readMessage();

  await killMaster(daemon, master);
  await daemon.waitForLog({ msg: "a worker has hung; replacing it", pid: workers[0].pid });
  await eventually(() => !isAlive(workers[0].pid), "its end");
  upstream.respond(200, {}, "late");
  t.match(await client.readMessage(), { status: 200, body: "late" });
  client.close();
});

t.test("nor does it outlive a stop, and keep the ports from the next start", async (t) => {
  const daemon = await startDaemon(t, { settings: { hung_worker_time: "off", drain_timeout: "100ms" } });
  const { master, workers } = await daemon.status();
  await freeze(workers[0].pid);
  await killMaster(daemon, master);
  t.has(await daemon.stop(), { code: 0 });
  await eventually(() => !isAlive(workers[0].pid), "its end");
});
