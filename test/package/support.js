import { once } from "node:events";
import { cpSync, existsSync, mkdirSync, readdirSync, symlinkSync, writeFileSync } from "node:fs";
import { delimiter, dirname, join } from "node:path";
import { WebSocket } from "ws";
import { Program, request, ROOT, startApp, temporaryDirectory, TRANSPORTS, within } from "../../testkit/index.js";

export const NEEDS_ADDON = { skip: TRANSPORTS[0].skip };

/** For npm and the compilers, on a machine that is running other tests. */
const BUILD_TIMEOUT = 560_000;
const NOT_SOURCES = /^(?:node_modules|dist|target|prebuilt|test|bench|\.git|\.tap|\.tools)$|\.(?:node|tgz)$/;
const NPM_SETTINGS = {
  npm_config_prefer_offline: "true",
  npm_config_audit: "false",
  npm_config_fund: "false",
  npm_config_update_notifier: "false",
  // A registry may need it.
  NODE_EXTRA_CA_CERTS: process.env.NODE_EXTRA_CA_CERTS,
};

function copyTree(from, to) {
  mkdirSync(to, { recursive: true });
  for (const entry of readdirSync(from, { withFileTypes: true })) {
    if (NOT_SOURCES.test(entry.name)) continue;
    (entry.isDirectory() ? copyTree : cpSync)(join(from, entry.name), join(to, entry.name));
  }
}

/** The working tree as it is, committed or not, less the tests and all that is built. */
export function copySources() {
  const copy = temporaryDirectory();
  copyTree(ROOT, copy);
  return copy;
}

/** A checkout after `npm run build`, in which a test may change or remove anything but the packages. */
export function copyBuiltCheckout() {
  const copy = copySources();
  for (const built of ["dist", "native/router2g.node", ".tools/addon.stamp", ".tools/typescript.stamp"]) {
    if (existsSync(join(ROOT, built))) cpSync(join(ROOT, built), join(copy, built), { recursive: true });
  }
  symlinkSync(join(ROOT, "node_modules"), join(copy, "node_modules"));
  return copy;
}

/** The environment of a machine that has Node, npm and a shell, and no compiler. */
export function withoutCompilers() {
  const folder = temporaryDirectory();
  const searched = [dirname(process.execPath), ...process.env.PATH.split(delimiter)];
  for (const name of ["node", "npm", "sh"]) {
    symlinkSync(searched.map((place) => join(place, name)).find(existsSync), join(folder, name));
  }
  return { PATH: folder, CARGO_HOME: folder };
}

export function spawnIn(t, cwd, [command, ...args], env) {
  const program = new Program(command, args, { cwd, env: { ...NPM_SETTINGS, ...env } });
  t.teardown(() => program.close());
  return program;
}

export function runIn(t, cwd, command, env) {
  return spawnIn(t, cwd, command, env).exited({ timeout: BUILD_TIMEOUT });
}

export async function mustRun(t, cwd, command, env) {
  const result = await runIn(t, cwd, command, env);
  if (result.code !== 0) throw new Error(`\`${command.join(" ")}\` failed:\n${result.stdout}${result.stderr}`);
  return result;
}

/** An empty project outside the checkout. */
export function newProject() {
  const project = temporaryDirectory();
  writeFileSync(join(project, "package.json"), "{}");
  return project;
}

export async function install(t, args, env) {
  const project = newProject();
  await mustRun(t, project, ["npm", "install", ...args], env);
  const modules = join(project, "node_modules");
  return { project, modules, folder: join(modules, "router2g"), program: join(modules, ".bin/router2g") };
}

export function routerFlags() {
  const anyPorts = ["--bind", "127.0.0.1", "--port", "0", "--status-port", "0"];
  return [...anyPorts, "--workers", "1", "--state-dir", join(temporaryDirectory(), "state")];
}

/** Starts an installed router, and tries a request, the dashboard and a WebSocket. Returns the running program. */
export async function assertRoutes(t, { project, program }, transport) {
  const app = await startApp(t);
  const env = withoutCompilers();
  const flags = routerFlags();
  const router = spawnIn(t, project, [program, "start", ...flags, "--route", `app.test=${app.address}`], env);
  const { listeners } = await router.waitForLog("ready");
  const { port } = listeners.http;
  const status = await mustRun(t, project, [program, "status", "--json", ...flags.slice(-2)], env);
  t.equal(JSON.parse(status.stdout).transport, transport);

  t.has(await request(port, { host: "app.test", method: "POST", body: "data" }), { status: 200, body: "app" });
  t.equal(app.requests.at(-1).body, "data");

  for (const target of ["/", "/dashboard/uplot.js"]) {
    t.has(await request(listeners.status.port, { target }), { status: 200 }, `the dashboard's ${target}`);
  }

  const socket = new WebSocket(`ws://127.0.0.1:${port}`, { headers: { Host: "app.test" } });
  const next = (event) => within(once(socket, event), `the WebSocket's ${event}`);
  await next("open");
  socket.send("héllo");
  t.equal(String((await next("message"))[0]), "héllo");
  socket.close(4001);
  t.equal((await next("close"))[0], 4001);
  return router;
}
