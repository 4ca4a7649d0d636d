import type { LegacyRunner } from "./legacy.js";
import type { LocalRouter } from "./local-router.js";
import type { PortProbe } from "./probe.js";

export interface StacksHost {
  router: Pick<LocalRouter, "look" | "ports" | "ensureRunning" | "writePidFile" | "kill">;
  legacy: Pick<LegacyRunner, "has" | "run">;
  probe: PortProbe;
  /** The first is the one that is probed. */
  proxyPorts: number[];
  legacyStart: {
    /** The legacy router binds its status ports as it starts, even under `--legacy-prepare`. */
    needsStatusPorts: boolean;
    /** How long after those it binds the proxy's. */
    delay: number;
    /** One of its status ports on which something listens. */
    heldStatusPort(): Promise<number | null>;
  };
  /** What the legacy stack usually answers to the probe; null until it has been seen. */
  legacyStatus: { get(): number | null; set(status: number): void };
  warmup: number;
  healthTimeout: number;
  /** How long a load balancer needs to notice a change in `/health`. Both stacks drain by these two. */
  drainWait: number;
  drainTimeout: number;
  /** The agent is stopping. A switch that has not yet touched the ports gives up. */
  stopping: AbortSignal;
  step: (step: string) => void;
}
