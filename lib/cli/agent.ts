import { existsSync } from "node:fs";
import { hostname } from "node:os";
import { join } from "node:path";
import { UsageError } from "../base/errors.js";
import type { BusAccess } from "../registry/bus/options.js";
import { agentDirectory } from "../cluster/agent-directory.js";
import * as kinds from "../config/kinds.js";
import { type Flags, readValue } from "../config/layers.js";
import { configFiles, givenSettings, loadSettings } from "../config/load.js";
import { refusePipe } from "../config/text-file.js";
import { quote } from "../config/wording.js";
import { ControlClient, NotRunning } from "../processes/ipc/control-client.js";
import { CONTROL_SOCKET, SYSTEM_STATE_DIR, userStateDir } from "../config/state-dir.js";
import { optionalFlag } from "./flags.js";
import { lastOf, START_OPTIONS } from "./parser.js";
import { tell, warn } from "./print.js";

export async function agent(flags: Flags): Promise<void> {
  const command = (name: string): string => {
    const text = lastOf(flags, name);
    if (text?.trim()) return text;
    throw new UsageError(`--${name} is missing\nGive a shell command that does it and returns.`);
  };
  const duration = (name: string, usual: string): number =>
    readValue(kinds.duration(1), lastOf(flags, name) ?? usual, `--${name}`);
  const commands = {
    start: command("legacy-start"),
    stop: command("legacy-stop"),
    prepare: lastOf(flags, "legacy-prepare"),
  };
  const legacyTimeout = duration("legacy-timeout", "60s");
  const healthTimeout = duration("health-timeout", "30s");

  // router2g reads the files again each time that it starts.
  configFiles(flags, process.env).forEach(refusePipe);
  const { settings, notices, warnings } = loadSettings(flags, process.env);
  notices.forEach(tell);
  warnings.forEach(warn);
  if (settings.nats.length === 0)
    throw new UsageError("the agent has no bus\nGive --nats, or a --config that names it.");
  const port = settings.http ? settings.port : settings.tls?.port;
  if (!port)
    throw new UsageError("the agent needs a fixed port\nGive the one that the legacy stack serves, with --port.");

  const node = lastOf(flags, "node") ?? `${hostname()}:${port}`;
  const { nodeName } = await import("../registry/cluster/messages.js");
  if (!nodeName.safeParse(node).success) {
    throw new UsageError(`--node: ${quote(node)} is not a name\nGive up to 255 ASCII characters, with no space.`);
  }
  const { legacyPorts } = await import("../cluster/legacy-ports.js");
  const ports = legacyPorts(flags, process.env, settings, optionalFlag(flags, "legacy-start-delay", kinds.duration(0)));
  const program = {
    entry: new URL("agent-keeper-process.js", import.meta.url),
    argv: [process.argv[1], ...startArguments(flags)],
  };
  const { runAgent } = await import("../cluster/run-agent.js");
  await runAgent({ node, settings, program, commands, legacyPorts: ports, legacyTimeout, healthTimeout });
}

function startArguments(flags: Flags): string[] {
  const spell = (name: string): string[] => [flags[name] ?? []].flat().map((value) => `--${name}=${value as string}`);
  return ["start", ...Object.keys(START_OPTIONS).flatMap(spell)];
}

type Action = (flags: Flags) => Promise<void>;

function stateDirsOf(flags: Flags): string[] {
  const { stateDir } = givenSettings(flags, process.env, "stateDir");
  return stateDir === undefined ? [userStateDir(), SYSTEM_STATE_DIR] : [stateDir];
}

/** False if there is no agent that this user may talk to. */
async function withAgent(stateDir: string, use: (agent: ControlClient) => Promise<unknown>): Promise<boolean> {
  const directory = agentDirectory(stateDir);
  if (!existsSync(join(directory, CONTROL_SOCKET))) return false;
  try {
    await use(new ControlClient(directory));
    return true;
  } catch (error) {
    if (error instanceof NotRunning) return false;
    throw error;
  }
}

/** The bus of an agent on this machine; null if there is none. */
export async function busOfAgent(flags: Flags): Promise<BusAccess | null> {
  let access: BusAccess | null = null;
  for (const stateDir of stateDirsOf(flags)) {
    if (await withAgent(stateDir, async (agent) => (access = await agent.call("bus", {})))) break;
  }
  return access;
}

/** Where an action finds no router but there is an agent, the agent's error says what runs instead. */
export function orAgent(action: Action): Action {
  return async (flags) => {
    try {
      await action(flags);
    } catch (error) {
      if (!(error instanceof NotRunning)) throw error;
      for (const stateDir of stateDirsOf(flags)) await withAgent(stateDir, (agent) => agent.call("status", {}));
      throw error;
    }
  };
}

/** An agent stops its router itself, and would start one again that was stopped behind its back. */
export function stopAgentOr(stopRouter: Action): Action {
  return async (flags) => {
    for (const stateDir of stateDirsOf(flags)) {
      if (await withAgent(stateDir, (agent) => agent.stop())) return;
      if (existsSync(join(stateDir, CONTROL_SOCKET))) break;
    }
    await stopRouter(flags);
  };
}
