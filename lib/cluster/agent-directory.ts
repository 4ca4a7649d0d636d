import { join } from "node:path";
import type { BusAccess } from "../master/bus-options.js";

declare module "../ipc/control-messages.js" {
  interface ControlCalls {
    /** Only an agent answers it, on a socket that is its own user's alone. */
    bus: { request: object; result: BusAccess };
  }
}

/** An agent has a lock and a control socket of its own, since it runs whether router2g does or not. */
export function agentDirectory(stateDir: string): string {
  return join(stateDir, "agent");
}
