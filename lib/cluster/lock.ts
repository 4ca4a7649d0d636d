// One change at a time: whoever makes one first takes a lease from every node that answers.
import { randomUUID } from "node:crypto";
import type { NatsConnection } from "nats";
import { OperatorError } from "../base/errors.js";
import { askNode, type Survey, surveyOf, tellNodes } from "../registry/cluster/survey.js";
import type { LockHolder, NodeReport } from "../registry/cluster/messages.js";

/** How long a command that has died keeps others out. */
export const LEASE_MS = 5000;
const RENEW_MS = 1000;

/** A node's side. */
export class Lease {
  private holder: LockHolder | null = null;
  private until = 0;

  /** Grants or renews the lease, or returns its other holder. It does not expire while `isWorking`. */
  take(holder: LockHolder, now: number, isWorking: boolean): LockHolder | null {
    if (this.holder && this.holder.id !== holder.id && (isWorking || now < this.until)) return this.holder;
    this.holder = holder;
    this.until = now + LEASE_MS;
    return null;
  }

  release({ id }: LockHolder): void {
    if (this.holder?.id === id) this.until = 0;
  }
}

/** The side of a command, or of an agent that catches up. */
export class ClusterLock {
  readonly holder: LockHolder;
  private readonly held: string[] = [];
  private renewal?: NodeJS.Timeout;

  constructor(
    private readonly bus: NatsConnection,
    name: string,
  ) {
    this.holder = { id: randomUUID(), name };
  }

  /**
   * Takes the lock, and returns the cluster's state under it. Everyone locks nodes in the same order, so of two that
   * start together exactly one fails.
   */
  async take({ nodes }: Survey): Promise<Survey> {
    const { bus, holder } = this;
    const twin = nodes.find(({ node }, at) => node === nodes[at + 1]?.node);
    if (twin) throw new OperatorError(`two agents are both named ${twin.node}\nGive each its own name, with --node.`);
    this.renewal = setInterval(() => this.held.forEach((to) => tellNodes(bus, { op: "lock", to, holder })), RENEW_MS);
    const reports: NodeReport[] = [];
    for (const { node } of nodes) {
      this.held.push(node);
      const report = await askNode(bus, node, { op: "lock", holder });
      if (report?.refusal)
        throw new OperatorError(`${report.refusal}\nNothing has changed. Try again when that has ended.`);
      if (report) reports.push(report);
    }
    return surveyOf(reports);
  }

  /** In reverse, so that whoever gets the first node finds the others free. */
  release(): void {
    clearInterval(this.renewal);
    for (const to of this.held.splice(0).reverse()) tellNodes(this.bus, { op: "unlock", to, holder: this.holder });
  }
}
