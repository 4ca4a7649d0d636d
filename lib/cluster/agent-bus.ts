import { setTimeout as sleep } from "node:timers/promises";
import type { Msg, NatsConnection } from "nats";
import { messageOf } from "../base/errors.js";
import { latch } from "../base/waiting.js";
import { whyTooLarge } from "../registry/bus/client.js";
import { watchDenials } from "../registry/bus/denials.js";
import { type BusDialler, type BusTrouble, troubleOf } from "../registry/bus/dialler.js";
import { RECONNECT_MS } from "../registry/bus/options.js";
import { keepSubscribed } from "../registry/bus/subscription.js";
import { BoundedWarning, type Log } from "../base/log.js";
import { decode, type NodeReport, type AgentRequest, requestSchema, SUBJECT } from "../registry/cluster/messages.js";

export interface AgentBusHost {
  node: string;
  dialler: BusDialler;
  log: Log;
  answer(request: AgentRequest): Promise<NodeReport>;
  connected(): void;
}

/** An agent's connection to NATS. It keeps trying for as long as the agent runs. */
export class AgentBus {
  /** Null while the bus is down. */
  connection: NatsConnection | null = null;
  /** Opens when the first try has either subscribed or failed. */
  readonly tried = latch();
  private readonly dropped: BoundedWarning;
  private readonly unanswered: BoundedWarning;
  private lastTrouble: string | null = null;

  constructor(private readonly host: AgentBusHost) {
    this.dropped = new BoundedWarning(host.log, "dropped a bad bus message");
    this.unanswered = new BoundedWarning(host.log, "the agent cannot answer");
  }

  async run(): Promise<never> {
    for (;;) {
      const pause = sleep(RECONNECT_MS);
      const outcome = await this.host.dialler.dial();
      this.onTrouble(Array.isArray(outcome) ? outcome : [await this.serve(outcome)]);
      this.tried.open();
      await pause;
    }
  }

  /** Returns why the connection ended. */
  private async serve(connection: NatsConnection): Promise<BusTrouble> {
    const server = connection.getServer();
    if (!connection.isClosed()) {
      void watchDenials(connection, (subject, operation) => {
        if (operation !== "publish") return;
        this.host.log.error({ subject }, "the bus denies the agent a subject; grant it to the agent's user");
      });
      keepSubscribed(connection, SUBJECT, {
        onMessage: (message) => {
          this.onMessage(message).catch(
            (error: unknown) => connection.isClosed() || this.drop(message, messageOf(error)),
          );
        },
        onDenied: (refusal) => this.onTrouble([{ server, cause: `${SUBJECT}: ${refusal.message}` }]),
        onGranted: () => this.onConnected(connection),
      });
      this.onConnected(connection);
    }
    const error = await connection.closed();
    this.connection = null;
    return troubleOf(server, error);
  }

  private async onMessage(message: Msg): Promise<void> {
    const request = decode(requestSchema, message.string());
    if (!request) return this.drop(message, "it is not a request that this release knows");
    if (request.to !== undefined && request.to !== this.host.node) return;
    const report = JSON.stringify(await this.host.answer(request));
    const cause = this.connection && whyTooLarge(this.connection, report);
    if (cause) this.unanswered.warn({ cause });
    else message.respond(report);
  }

  private drop({ data }: Msg, cause: string): void {
    this.dropped.warn({ subject: SUBJECT, cause, bytes: data.length });
  }

  private onConnected(connection: NatsConnection): void {
    this.connection = connection;
    this.lastTrouble = null;
    this.host.log.info({ server: connection.getServer() }, "the agent is on the bus");
    this.tried.open();
    this.host.connected();
  }

  private onTrouble(troubles: BusTrouble[]): void {
    const causes = JSON.stringify(troubles);
    if (causes === this.lastTrouble) return;
    this.lastTrouble = causes;
    for (const trouble of troubles) this.host.log.warn(trouble, "the agent cannot use the bus; still trying");
  }
}
