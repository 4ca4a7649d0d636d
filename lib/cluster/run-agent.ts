import { once } from "node:events";
import { chmodSync, mkdirSync, rmSync } from "node:fs";
import type { Socket } from "node:net";
import { join } from "node:path";
import { diskAdvice } from "../base/disk-advice.js";
import { codeOf, OperatorError, messageOf } from "../base/errors.js";
import { REPEATED_SIGINT_MS } from "../base/terminal.js";
import { BusDialler } from "../registry/bus/dialler.js";
import type { Settings } from "../config/router-settings.js";
import { ControlServer } from "../processes/ipc/control-server.js";
import { CONTROL_SOCKET, socketPath } from "../config/state-dir.js";
import { lockStateDir } from "../processes/keeper/lock.js";
import { createLog } from "../base/log.js";
import { StandardStreams } from "../base/output.js";
import { agentDirectory } from "./agent-directory.js";
import { Agent } from "./agent.js";
import { LegacyRunner, type LegacyCommands } from "./legacy.js";
import { type LegacyPorts, proxyPorts } from "./legacy-ports.js";
import { LocalRouter, type RouterProgram } from "./local-router.js";
import { describeStack } from "../registry/cluster/messages.js";
import { firstListening, portProbe } from "./probe.js";
import { NodeStore } from "./store.js";

const FLUSH_MS = 300;

export interface AgentOptions {
  node: string;
  settings: Settings;
  program: RouterProgram;
  commands: LegacyCommands;
  legacyPorts: LegacyPorts;
  legacyTimeout: number;
  healthTimeout: number;
}

/** Runs an agent in this process, and exits the process when it has stopped. */
export async function runAgent(options: AgentOptions): Promise<void> {
  const { node, settings, healthTimeout, legacyPorts } = options;
  // Credentials that cannot be read are an error now, and not a warning for ever.
  const dialler = new BusDialler(settings, { name: "router2g agent" });
  const directory = agentDirectory(settings.stateDir);
  const unlock = await claim(directory);
  const output = new StandardStreams();
  const log = createLog(output, settings.logLevel);
  const router = new LocalRouter(settings, options.program);
  const agent = new Agent({
    node,
    log,
    router,
    healthTimeout,
    warmup: settings.warmup,
    legacy: new LegacyRunner(options.commands, options.legacyTimeout, join(directory, "legacy.log")),
    probe: portProbe(settings),
    proxyPorts: proxyPorts(settings),
    drainWait: settings.drainWait,
    drainTimeout: settings.drainTimeout,
    legacyStart: {
      needsStatusPorts: legacyPorts.status.length > 0,
      delay: legacyPorts.startDelay,
      heldStatusPort: () => firstListening(legacyPorts.status),
    },
    store: new NodeStore(directory),
    dialler,
  });

  /** The connections of `stop` commands. They close when this process exits, which is how the commands know. */
  const awaitingExit: Socket[] = [];
  let stopping: Promise<void> | null = null;
  const exit = async (): Promise<void> => {
    log.info({ left_running: agent.running === "legacy" ? "legacy" : "none" }, "the agent has stopped");
    await output.flush(FLUSH_MS);
    process.exit(0);
  };
  const stop = (reason: string): void => {
    if (!stopping) log.info({ reason }, "the agent is stopping");
    stopping ??= agent.stop().then(exit);
  };

  let firstSignalAt: number | null = null;
  const onStopSignal = (name: string): void => {
    if (firstSignalAt === null) {
      firstSignalAt = performance.now();
      return stop(name);
    }
    // A drain script repeats SIGUSR1 until the process has gone.
    if (name === "SIGUSR1") return;
    if (name === "SIGINT" && performance.now() - firstSignalAt < REPEATED_SIGINT_MS) return;
    // To a keeper, two signals mean at once.
    router.signal("SIGTERM");
    router.signal("SIGINT");
    void exit();
  };
  for (const signal of ["SIGTERM", "SIGINT", "SIGUSR1"]) process.on(signal, onStopSignal);
  for (const signal of ["SIGHUP", "SIGUSR2"] as const) process.on(signal, () => router.signal(signal));
  router.onExit = (isClean) => void (isClean && agent.running === "router2g" && stop("router2g was stopped"));

  const control = new ControlServer({
    answer: ({ command }) => {
      if (command === "bus") return Promise.resolve(JSON.stringify({ nats: settings.nats, bus: settings.bus }));
      const cause = `router2g is not running: the agent of ${node} runs ${describeStack(agent.running)}`;
      throw new OperatorError(`${cause}\n\`router2g config cluster\` shows and changes that.`);
    },
    stop: (connection) => {
      awaitingExit.push(connection);
      stop("command");
    },
  });
  const socketFile = join(directory, CONTROL_SOCKET);
  rmSync(socketFile, { force: true });
  await once(control.listen(socketPath(directory, CONTROL_SOCKET)), "listening");
  chmodSync(socketFile, 0o600);
  process.on("exit", () => {
    control.close();
    unlock();
  });
  await agent.start();
}

async function claim(directory: string): Promise<() => void> {
  try {
    mkdirSync(directory, { recursive: true, mode: 0o700 });
    return await lockStateDir(directory);
  } catch (error) {
    if (error instanceof OperatorError) throw error;
    throw new OperatorError(
      `cannot use the directory ${directory}: ${codeOf(error) ?? messageOf(error)}\n` +
        diskAdvice(error, "Choose one that this user can write to, with --state-dir."),
    );
  }
}
