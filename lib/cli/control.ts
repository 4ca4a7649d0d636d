// Finding the router, or its agent, that a command is for. Without a `stateDir`, the usual directories are tried.
import { existsSync } from "node:fs";
import { join } from "node:path";
import { showLongSteps } from "../base/progress.js";
import { agentDirectory } from "../cluster/agent-directory.js";
import type { Flags } from "../config/layers.js";
import { CONTROL_SOCKET, SYSTEM_STATE_DIR, userStateDir } from "../config/state-dir.js";
import { ControlClient, NotRunning } from "../processes/ipc/control-client.js";
import type { BusAccess } from "../registry/bus/options.js";
import { tell } from "./print.js";

export type RouterAction = (flags: Flags, router: ControlClient) => Promise<void>;

function candidates(stateDir: string | undefined): string[] {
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
export async function busOfAgent(stateDir: string | undefined): Promise<BusAccess | null> {
  let access: BusAccess | null = null;
  for (const directory of candidates(stateDir)) {
    if (await withAgent(directory, async (agent) => (access = await agent.call("bus", {})))) break;
  }
  return access;
}

/** Where an action finds no router but there is an agent, the agent's error says what runs instead. */
export async function actOnRouter(action: RouterAction, flags: Flags, stateDir: string | undefined): Promise<void> {
  try {
    await action(flags, new ControlClient(stateDir, showLongSteps(tell)));
  } catch (error) {
    if (!(error instanceof NotRunning)) throw error;
    for (const directory of candidates(stateDir)) await withAgent(directory, (agent) => agent.call("status", {}));
    throw error;
  }
}

/** An agent stops its router itself, and would start one again that was stopped behind its back. */
export async function stop(stateDir: string | undefined): Promise<void> {
  for (const directory of candidates(stateDir)) {
    if (await withAgent(directory, (agent) => agent.stop())) return;
    if (existsSync(join(directory, CONTROL_SOCKET))) break;
  }
  await new ControlClient(stateDir, showLongSteps(tell)).stop();
}
