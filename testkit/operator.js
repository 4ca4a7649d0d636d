import { cpSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { ROOT, temporaryDirectory } from "./files.js";
import { Loops } from "./load/loops.js";
import { addOne } from "./load/outcomes.js";
import { eventually } from "./waiting.js";
import { connect, request } from "./wire.js";

export const pidsOf = ({ keeper, master, workers }) => [keeper, master, ...workers].map(({ pid }) => pid);
export const routesOf = (daemon) => daemon.control.call("routes", {});
export const health = (daemon) => request(daemon.statusPort, { target: "/health" });

export const untilRouted = (daemon, uri) => eventually(async () => uri in (await routesOf(daemon)), `the route ${uri}`);
export const untilUnrouted = (daemon, uri) =>
  eventually(async () => !(uri in (await routesOf(daemon))), `${uri} to go`);

/** Waits until a request for `host` gets `status`, and returns that response. */
export function untilAnswers(daemon, host, status) {
  const probe = () => request(daemon.port, { host }).then((response) => response.status === status && response);
  return eventually(probe, `${status} for ${host}`);
}

export function untilRefused(port) {
  const probe = () =>
    connect({ port }).then(
      (wire) => void wire.close(),
      (error) => error.code === "ECONNREFUSED",
    );
  return eventually(probe, `port ${port} to refuse connections`);
}

/** Sends requests from `clients` loops, each on a new connection, and counts every outcome by name. */
export function startTraffic(t, daemon, host, clients) {
  const outcomes = {};
  const loops = new Loops();
  // With no pause, it would take half the processor from the processes that the test waits for.
  const ask = () => sleep(5).then(() => request(daemon.port, { host }).catch(() => ({ status: "cut" })));
  while (loops.count < clients) loops.add(async () => addOne(outcomes, (await ask()).status));
  const stop = () => loops.stop().then(() => outcomes);
  /** Waits for some more requests to succeed. */
  function flowing() {
    const goal = (outcomes[200] ?? 0) + 25;
    return eventually(() => outcomes[200] >= goal, "traffic to flow");
  }
  t.teardown(stop);
  return { flowing, stop };
}

/** The environment that makes every Node process run `code` first, in which `marked()` says if `marker` exists. */
function preloading(marker, code) {
  const preload = join(temporaryDirectory(), "preload.cjs");
  writeFileSync(preload, `const marked = () => require("node:fs").existsSync(${JSON.stringify(marker)});\n${code}`);
  return { NODE_OPTIONS: `--require=${preload}` };
}

/** The environment that makes each process whose script is like `script` exit as it starts, while `marker` exists. */
export function crashingWhile(marker, script) {
  return preloading(marker, `if (${script}.test(process.argv[1]) && marked()) process.exit(70);`);
}

/** The environment in which a fork fails as it does for want of memory, while `marker` exists. */
export function unableToForkWhile(marker) {
  const code = `
    const { prototype } = require("node:child_process").ChildProcess;
    const { spawn } = prototype;
    prototype.spawn = function (options) {
      if (marked()) throw new Error("spawn ENOMEM");
      return spawn.call(this, options);
    };`;
  return preloading(marker, code);
}

/** A second installation, whose files a test may change. `setVersion` makes it another release. */
export function copyInstallation({ hasAddon = false } = {}) {
  const root = temporaryDirectory();
  for (const name of ["bin", "dashboard", "dist", "package.json"])
    cpSync(join(ROOT, name), join(root, name), { recursive: true });
  for (const name of ["node_modules", ...(hasAddon ? ["native"] : [])]) symlinkSync(join(ROOT, name), join(root, name));
  const edit = (file, change) => writeFileSync(join(root, file), change(readFileSync(join(root, file), "utf8")));
  const setVersion = (version) => edit("package.json", (text) => JSON.stringify({ ...JSON.parse(text), version }));
  return { root, program: join(root, "bin", "router2g"), edit, setVersion };
}
