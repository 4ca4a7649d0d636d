import { type ChildProcess, fork } from "node:child_process";
import { mkdtempSync, readdirSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, relative } from "node:path";
import { isatty } from "node:tty";
import { OperatorError } from "../base/errors.js";
import { childNodeFlags, describeExit } from "../processes/ipc/children.js";
import { runKeeper } from "../processes/keeper/keeper.js";
import { formatAddress, type BoundAddress } from "../routing/changes.js";
import { print } from "./print.js";

/** What the demo's master is told, as JSON in its first argument. */
export interface DemoPlan {
  /** The ports of each app's instances. An app answers to its name under `.localhost`. */
  apps: Record<"chat" | "quotes", number[]>;
  frontPort: number;
  stateDir: string;
}

interface Instance {
  name: string;
  child: ChildProcess;
  port: number;
}

/** Runs the router with the example apps behind it. They end when this process does, however it ends. */
export async function runDemo(argv: string[]): Promise<void> {
  const [chat, quotes, front] = await Promise.all([startPair("chat"), startPair("quotes"), startApp("front", "front")]);
  const stateDir = mkdtempSync(join(tmpdir(), "router2g-demo-"));
  process.on("exit", () => rmSync(stateDir, { recursive: true, force: true }));
  // The keeper outlives its terminal, which a demo should not. Any other SIGHUP asks for a reload.
  const terminals = [0, 1, 2].filter(isatty);
  process.on("SIGHUP", function onHangUp() {
    if (terminals.every(isatty)) return;
    process.off("SIGHUP", onHangUp).kill(process.pid, "SIGTERM");
  });

  const portsOf = (instances: Instance[]): number[] => instances.map(({ port }) => port);
  const plan: DemoPlan = { apps: { chat: portsOf(chat), quotes: portsOf(quotes) }, frontPort: front.port, stateDir };
  runKeeper({
    masterEntry: new URL("demo-master-process.js", import.meta.url),
    argv: [JSON.stringify(plan), ...argv],
    onReady: ({ http, status }) => {
      const dashboard = status && dashboardUrl(status);
      const stateFlag = readdirSync(stateDir).length > 0 ? ` --state-dir ${stateDir}` : null;
      if (dashboard) front.child.send({ dashboard }, () => {});
      if (http) print(welcome(http, dashboard ?? null, { chat, quotes }, stateFlag));
    },
    // The apps close their WebSockets, so the drain has none to wait for.
    onStopping: () => [...chat, ...quotes, front].forEach(({ child }) => child.kill()),
  });
}

async function startPair(app: string): Promise<Instance[]> {
  const first = await startApp(app, "amber");
  return [first, await startApp(app, "teal", ["--peer", `127.0.0.1:${first.port}`])];
}

function startApp(app: string, name: string, flags: string[] = []): Promise<Instance> {
  const file = `examples/${app}/server.js`;
  const child = fork(new URL(`../../${file}`, import.meta.url), ["--port", "0", "--name", name, ...flags], {
    execArgv: childNodeFlags(),
    stdio: ["ignore", "ignore", "ignore", "ipc"],
  });
  return new Promise((resolve, reject) => {
    const fail = (how: string): void =>
      reject(new OperatorError(`the ${app} app ${how}\nRun \`node ${file}\` to see why.`));
    child.once("message", ({ port }: { port?: number }) => port && resolve({ name, child, port }));
    child.on("error", (error) => fail(`could not be started: ${error.message}`));
    child.on("exit", (code, signal) => fail(describeExit(code, signal)));
  });
}

function dashboardUrl({ address, port }: BoundAddress): string {
  return `http://${formatAddress(["0.0.0.0", "::"].includes(address) ? "127.0.0.1" : address, port)}/`;
}

function welcome(
  listener: BoundAddress,
  dashboard: string | null,
  apps: Record<string, Instance[]>,
  stateFlag: string | null,
): string {
  const nearby = relative(".", process.argv[1]);
  const program = nearby.startsWith("bin/") ? nearby : process.argv[1];
  const pids = (instances: Instance[]): string => instances.map(({ name, child }) => `${name} ${child.pid}`).join(", ");
  return [
    "",
    ...addresses(listener),
    ...(dashboard === null ? [] : [`  The dashboard is at ${dashboard}`]),
    "  Each app has two instances. Kill one by its process id, and its pages move to the other.",
    ...Object.entries(apps).map(([app, instances]) => `    ${app.padEnd(8)}${pids(instances)}`),
    ...(stateFlag === null ? [] : [`  See the routes:  ${program} routes${stateFlag}`]),
    "  Ctrl-C stops everything.",
    "",
  ].join("\n");
}

function addresses({ address, port }: BoundAddress): string[] {
  if (!["127.0.0.1", "::1", "0.0.0.0", "::"].includes(address)) {
    return [
      `  Open http://${formatAddress(address, port)}/`,
      "  That is the chat. The quotes are there too, for the Host quotes.localhost.",
    ];
  }
  return [
    `  Open http://demo.localhost:${port}/`,
    `    chat    http://chat.localhost:${port}/  (or http://localhost:${port}/)`,
    `    quotes  http://quotes.localhost:${port}/`,
  ];
}
