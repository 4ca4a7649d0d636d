import { renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import { closedPort, eventually, request, startApp, startDaemon, temporaryDirectory } from "../../testkit/index.js";

const RESOLVER = new URL("../../testkit/stand-in-resolver.js", import.meta.url);

t.test("backends that have names", async (t) => {
  const hostsFile = join(temporaryDirectory(), "hosts.json");
  const setHosts = (hosts) => {
    writeFileSync(`${hostsFile}.new`, JSON.stringify(hosts));
    renameSync(`${hostsFile}.new`, hostsFile);
  };
  // Holding the port on one address keeps the kernel from lending it out on the others.
  const { port } = closedPort(t);
  await startApp(t, { host: "127.0.0.2", port, name: "old" });
  await startApp(t, { host: "127.0.0.3", port, name: "new" });
  setHosts({ "moving.test": ["127.0.0.2"], "half-dead.test": ["127.0.0.1", "127.0.0.3"] });

  const routes = ["moving", "half-dead", "late"].map((name) => ({
    uri: `${name}.app.test`,
    targets: [`${name}.test:${port}`],
  }));
  routes.push({ uri: "mixed.app.test", targets: [`missing.test:${port}`, `127.0.0.2:${port}`] });
  const env = { NODE_OPTIONS: `--import=${RESOLVER}`, TEST_HOSTS_FILE: hostsFile };
  const daemon = await startDaemon(t, { env, settings: { routes, dns_refresh: "100ms" } });
  const get = (name) => request(daemon.port, { host: `${name}.app.test` });
  const serves = (name, body) => eventually(async () => (await get(name)).body === body, `${name} to reach ${body}`);

  t.equal((await get("moving")).body, "old", "a name is resolved before the first request");
  for (let turn = 0; turn < 3; turn++) {
    t.equal((await get("half-dead")).body, "new", "a name's next address is tried when one refuses");
    t.equal((await get("mixed")).body, "old", "a name without an address is passed over");
  }
  const unresolved = await get("late");
  t.equal(unresolved.status, 502, "and is a 502 when there is nothing else");
  t.match(unresolved.fields.get("x-cf-routererror"), /^endpoint_failure \(.+\)$/);

  setHosts({ "moving.test": ["127.0.0.3"], "late.test": ["127.0.0.2"] });
  t.ok(await serves("late", "old"), "a name that appears is used");
  await serves("moving", "new");
  for (let turn = 0; turn < 3; turn++) t.equal((await get("moving")).body, "new", "the old address's pool is not used");
});
