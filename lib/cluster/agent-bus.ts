import { setTimeout as sleep } from "node:timers/promises";
import { connect, type ConnectionOptions, Events, type Msg, type NatsConnection } from "nats";
import { codeOf, messageOf } from "../ipc/failure.js";
import { BoundedWarning, type Log } from "../master/log.js";
import { latch } from "../master/waiting.js";
import { decode, type Report, type Request, requestSchema, SUBJECT } from "./messages.js";

const RECONNECT_MS = 500;

export interface AgentBusHost {
  node: string;
  options(): ConnectionOptions;
  log: Log;
  answer(request: Request): Promise<Report>;
  connected(): void;
}

/** An agent's connection to NATS. It keeps trying for as long as the agent runs. */
export class AgentBus {
  /** Null while the bus is down. */
  connection: NatsConnection | null = null;
  /** Opens when the first try has either subscribed or failed. */
  readonly tried = latch();
  private readonly dropped: BoundedWarning;
  private lastTrouble: string | null = null;

  constructor(private readonly host: AgentBusHost) {
    this.dropped = new BoundedWarning(host.log, "dropped a bad bus message");
  }

  /** The client reconnects by itself, but only after a first success, and not once it has closed. */
  async run(): Promise<never> {
    for (; ; await sleep(RECONNECT_MS)) {
      try {
        await this.serve(await connect({ ...this.host.options(), name: "router2g agent" }));
      } catch (error) {
        this.onTrouble(codeOf(error) ?? messageOf(error));
      }
      this.connection = null;
      this.tried.open();
    }
  }

  private async serve(connection: NatsConnection): Promise<void> {
    connection.subscribe(SUBJECT, {
      callback: (refusal, message) => {
        if (refusal) return this.onTrouble(`${SUBJECT}: ${refusal.message}`);
        this.onMessage(message).catch((error: unknown) => this.drop(message, messageOf(error)));
      },
    });
    const statuses = connection.status();
    this.onConnected(connection);
    for await (const { type } of statuses) {
      if (type === Events.Reconnect) this.onConnected(connection);
      if (type !== Events.Disconnect) continue;
      this.connection = null;
      this.onTrouble("the connection was lost");
    }
  }

  private async onMessage(message: Msg): Promise<void> {
    const request = decode(requestSchema, message.string());
    if (!request) return this.drop(message, "it is not a request that this release knows");
    if (request.to !== undefined && request.to !== this.host.node) return;
    message.respond(JSON.stringify(await this.host.answer(request)));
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

  private onTrouble(cause: string): void {
    if (cause !== this.lastTrouble) this.host.log.warn({ cause }, "the agent cannot use the bus; still trying");
    this.lastTrouble = cause;
  }
}
