import { type ChildProcess, fork } from "node:child_process";
import { mkdtempSync, readdirSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, relative } from "node:path";
import { isatty } from "node:tty";
import { CHILD_NODE_FLAGS, describeExit } from "../ipc/children.js";
import type { BoundAddress } from "../ipc/control-messages.js";
import { Failure } from "../ipc/failure.js";
import { runKeeper } from "../keeper/keeper.js";
import { formatAddress } from "../routing/changes.js";
import { print } from "./print.js";

/** What the demo's master is told, as JSON in its first argument. */
export interface DemoPlan {
  appPorts: number[];
  stateDir: string;
}

const CHAT_APP = new URL("../../examples/chat/server.js", import.meta.url);

/** Runs the router with two instances of the chat app behind it. They end when this process does, however it ends. */
export async function runDemo(argv: string[]): Promise<void> {
  const first = await startChat(["--name", "amber"]);
  const second = await startChat(["--name", "teal", "--peer", `127.0.0.1:${first.port}`]);
  const stateDir = mkdtempSync(join(tmpdir(), "router2g-demo-"));
  process.on("exit", () => rmSync(stateDir, { recursive: true, force: true }));
  // The keeper outlives its terminal, which a demo should not. Any other SIGHUP asks for a reload.
  const terminals = [0, 1, 2].filter(isatty);
  process.on("SIGHUP", function onHangUp() {
    if (terminals.every(isatty)) return;
    process.off("SIGHUP", onHangUp).kill(process.pid, "SIGTERM");
  });

  const plan: DemoPlan = { appPorts: [first.port, second.port], stateDir };
  runKeeper({
    masterEntry: new URL("demo-master-process.js", import.meta.url),
    argv: [JSON.stringify(plan), ...argv],
    onReady: ({ http }) => {
      if (http) print(welcome(http, readdirSync(stateDir).length > 0 ? ` --state-dir ${stateDir}` : null));
    },
    // The apps close their WebSockets, so the drain has none to wait for.
    onStopping: () => [first, second].forEach(({ app }) => app.kill()),
  });
}

function startChat(args: string[]): Promise<{ app: ChildProcess; port: number }> {
  const app = fork(CHAT_APP, ["--port", "0", ...args], {
    execArgv: CHILD_NODE_FLAGS,
    stdio: ["ignore", "ignore", "ignore", "ipc"],
  });
  return new Promise((resolve, reject) => {
    const fail = (how: string): void =>
      reject(new Failure(`the chat app ${how}\nRun \`node examples/chat/server.js\` to see why.`));
    app.once("message", ({ port }: { port: number }) => resolve({ app, port }));
    app.on("error", (error) => fail(`could not be started: ${error.message}`));
    app.on("exit", (code, signal) => fail(describeExit(code, signal)));
  });
}

function welcome({ address, port }: BoundAddress, stateFlag: string | null): string {
  const nearby = relative(".", process.argv[1]);
  const program = nearby.startsWith("bin/") ? nearby : process.argv[1];
  const where = ["127.0.0.1", "::1", "0.0.0.0", "::"].includes(address)
    ? `http://chat.localhost:${port}/  (or http://localhost:${port}/)`
    : `http://${formatAddress(address, port)}/`;
  return [
    "",
    `  Open ${where}`,
    "  Two instances of a chat app stand behind it. Open it twice and talk across them.",
    ...(stateFlag === null ? [] : [`  See the routes:  ${program} routes${stateFlag}`]),
    "  Ctrl-C stops everything.",
    "",
  ].join("\n");
}
