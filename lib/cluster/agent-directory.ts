import { join } from "node:path";

/** An agent has a lock and a control socket of its own, since it runs whether router2g does or not. */
export function agentDirectory(stateDir: string): string {
  return join(stateDir, "agent");
}
