import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import { closedPort, eachTransport, spawnDaemon, startDaemon, temporaryDirectory } from "../../testkit/index.js";
import { copyInstallation, crashingWhile } from "../../testkit/operator.js";

async function refuses(t, program, status, cause) {
  const { code, stderr } = await program.exited();
  t.equal(code, status);
  t.match(stderr, cause);
  t.match(stderr, /^router2g: [^\n]+\n[^\n]+\n$/, "a cause and a mend, and no more");
}

t.test("beside a running router", async (t) => {
  const first = await startDaemon(t);
  const { port, statusPort, stateDir } = first;
  await refuses(t, spawnDaemon(t, { args: ["--port", port] }), 1, RegExp(`${port}.* in use\n.*--port`));
  await refuses(t, spawnDaemon(t, { args: ["--status-port", statusPort] }), 1, /in use\n.*--status-port/);
  await refuses(t, spawnDaemon(t, { stateDir }), 1, RegExp(`in use by another router2g \\(pid ${first.pid}\\)`));
  t.equal((await first.status()).keeper.pid, first.pid, "which is unharmed");
});

t.test("of two starts at once on one state directory, one wins", async (t) => {
  const stateDir = temporaryDirectory();
  const tries = await Promise.allSettled([startDaemon(t, { stateDir }), startDaemon(t, { stateDir })]);
  t.strictSame(tries.map(({ status }) => status).sort(), ["fulfilled", "rejected"]);
  t.match(tries.find(({ reason }) => reason).reason.message, /is in use/);
});

eachTransport(t, async (t, transport) => {
  // Two spellings of one address: both sockets bind, and only the second to listen finds out.
  const { port } = closedPort(t);
  const args = ["--port", port, "--status-bind", "::ffff:127.0.0.1", "--status-port", port];
  await refuses(t, spawnDaemon(t, { transport, args }), 1, /already in use\n.*--port/);
});

const firstOpenPort = Number(readFileSync("/proc/sys/net/ipv4/ip_unprivileged_port_start", "latin1"));
t.test("a port that is not permitted", { skip: firstOpenPort <= 1 && "this system permits every port" }, async (t) => {
  const wrapper = process.getuid() === 0 ? ["setpriv", "--bounding-set=-net_bind_service"] : [];
  await refuses(t, spawnDaemon(t, { wrapper, args: ["--port", 1] }), 1, /no permission.*\n.*CAP_NET_BIND_SERVICE/);
});

t.test("settings that do not fit this machine", async (t) => {
  const directory = temporaryDirectory();
  const file = join(directory, "file");
  writeFileSync(file, "");
  const cases = [
    [{ stateDir: join(file, "state") }, 1, /cannot use the state directory/],
    [{ args: ["--access-log", join(directory, "missing", "log")] }, 2, /access log .*ENOENT\nCreate its directory/],
    [{ settings: { control_group: "no-such-group" } }, 2, /no group no-such-group/],
    [{ env: crashingWhile(file, /worker.cjs/) }, 1, /a worker exited with status 70 while starting/],
    [{ env: crashingWhile(file, /master-process/) }, 1, /the master exited with status 70 while starting/],
  ];
  for (const [options, status, cause] of cases) await refuses(t, spawnDaemon(t, options), status, cause);
});

t.test("without the addon, `native` fails and `auto` falls back", async (t) => {
  const { program } = copyInstallation();
  await refuses(t, spawnDaemon(t, { program, transport: "native" }), 1, /native transport is not available/);
  const router = spawnDaemon(t, { program });
  await router.waitForLog({ msg: "ready", transport: "portable" });
  t.match(router.logs[0], { level: 40, msg: /portable transport/ });
});
