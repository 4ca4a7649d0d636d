import { setTimeout as sleep } from "node:timers/promises";
import type { NatsConnection } from "nats";
import { BusDialler } from "../../registry/bus/dialler.js";
import type { BusAccess } from "../../registry/bus/options.js";
import { askEveryNode, type Survey } from "../../registry/cluster/survey.js";
import type { Cluster, NodeRow } from "./protocol.js";

const ASK_EVERY_MS = 10_000;

/**
 * Asks the agents what they run, until it is stopped. It has a connection of its own, so that a bus which denies
 * their subject, or a large cluster's answers, cannot trouble the one that brings the routes.
 */
export class ClusterWatch {
  cluster: Cluster = { state: "no bus" };
  private readonly stopping = new AbortController();
  private connection: NatsConnection | null = null;

  constructor(private readonly access: BusAccess) {
    if (access.nats.length > 0) void this.run();
  }

  stop(): void {
    this.stopping.abort();
  }

  private async run(): Promise<void> {
    const { signal } = this.stopping;
    this.cluster = { state: "asking" };
    while (!signal.aborted) {
      this.cluster = await this.ask().catch((): Cluster => ({ state: "unreachable" }));
      await sleep(ASK_EVERY_MS, null, { signal, ref: false }).catch(() => {});
    }
    await this.connection?.close().catch(() => {});
  }

  private async ask(): Promise<Cluster> {
    if (!this.connection || this.connection.isClosed()) {
      const outcome = await new BusDialler(this.access, { name: "router2g dashboard" }).dial();
      if (Array.isArray(outcome)) return { state: "unreachable" };
      this.connection = outcome;
    }
    const survey = await askEveryNode(this.connection, { probe: true });
    return this.connection.isClosed() ? { state: "unreachable" } : describeCluster(survey);
  }
}

function describeCluster({ setting, nodes, down }: Survey): Cluster {
  if (nodes.length === 0) return { state: "no agents" };
  const answered = nodes.map(({ node, running, healthy, activity, exception }): NodeRow => {
    const apart = exception && exception.revision >= setting.revision && (exception.cause ?? "apart from the setting");
    const note = activity?.step ?? (apart || (running === setting.stack ? "" : "catching up"));
    return { name: node, stack: running, state: activity ? "switching" : healthy === false ? "unhealthy" : "up", note };
  });
  const silent = down.map((name): NodeRow => ({ name, stack: "unknown", state: "down", note: "" }));
  return { state: "known", stack: setting.stack, revision: setting.revision, nodes: [...silent, ...answered] };
}
