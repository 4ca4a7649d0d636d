import { createInbox, type Msg, type NatsConnection } from "nats";
import { messageOf } from "../../base/errors.js";
import { parseJson } from "../../base/json.js";
import { within } from "../../base/waiting.js";
import { readWithdrawal } from "../../registry/announcement.js";
import { describeDenial, watchDenials } from "../../registry/bus/denials.js";
import { BusDialler, type BusTrouble } from "../../registry/bus/dialler.js";
import type { BusAccess } from "../../registry/bus/options.js";
import { type ActivityReport, WAKE, type WakeMessage } from "../../registry/bus/sleep-messages.js";
import { keepSubscribed } from "../../registry/bus/subscription.js";
import type { RegisterMessage } from "../../processes/ipc/control-messages.js";
import { formatAddress } from "../../routing/changes.js";
import { warn } from "../print.js";
import { pause, type SleepAnnouncer, StatePrinter } from "./announcer.js";
import { BusActivity } from "./bus-activity.js";

/** The heartbeat interval until a router announces one. The oldest routers never do. */
const DEFAULT_INTERVAL = 20_000;
const SHORTEST_INTERVAL = 30;
const RETRY_PAUSE = 250;
const BUS_TIMEOUT = 3000;
/** Nobody answers an unregister: this is time for it to reach each router's workers. */
const SETTLE_TIME = 500;

export class BusAnnouncer implements SleepAnnouncer {
  private connection: NatsConnection | null = null;
  private announcement: RegisterMessage | null = null;
  /** Withdrawn while the bus was down, and still to be said. */
  private withdrawn: RegisterMessage | null = null;
  private interval = DEFAULT_INTERVAL;
  private readonly progress = new StatePrinter();
  private nextBeat?: NodeJS.Timeout;
  private readonly activity = new BusActivity();
  private onWakeMessage: ((message: Msg) => void) | null = null;

  /** Throws `UsageError` if a file of the bus's settings cannot be used. */
  constructor(access: BusAccess) {
    void this.stayConnected(new BusDialler(access, { name: "router2g register", maxPingOut: 2 }));
  }

  announce(announcement: RegisterMessage): void {
    this.announcement = announcement;
    this.withdrawn = null;
    this.beat();
  }

  async withdraw(drainOver?: number): Promise<void> {
    if (!this.announcement) return;
    clearTimeout(this.nextBeat);
    this.progress.forget();
    this.withdrawn = { ...this.announcement, drain_over_ms: drainOver };
    this.announcement = null;
    await within(BUS_TIMEOUT, this.sendWithdrawal());
    await pause(SETTLE_TIME);
  }

  onWake({ host, port }: RegisterMessage, listener: () => void): void {
    // Routers give the host in their own spelling.
    const { address } = readWithdrawal({ host, port, uris: [] }, 0);
    this.onWakeMessage = (message) => {
      const wake = parseJson(message.string()) as WakeMessage | null | undefined;
      if (typeof wake?.host === "string" && formatAddress(wake.host, wake.port) === address) listener();
    };
    if (this.connection) keepSubscribed(this.connection, WAKE, { onMessage: this.onWakeMessage });
  }

  async askActivity(): Promise<ActivityReport[] | null> {
    const { connection, announcement } = this;
    return connection && announcement && this.activity.ask(connection, announcement).catch(() => null);
  }

  private async stayConnected(dialler: BusDialler): Promise<never> {
    for (;;) {
      const rest = pause(RETRY_PAUSE);
      const outcome = await dialler.dial();
      if (Array.isArray(outcome)) this.progress.report(`waiting for the bus (${outcome.map(describe).join("; ")})`);
      else {
        if (!outcome.isClosed()) this.onConnect(outcome);
        await outcome.closed();
        this.connection = null;
      }
      await rest;
    }
  }

  private onConnect(connection: NatsConnection): void {
    this.connection = connection;
    void watchDenials(connection, (subject) => warn(describeDenial(subject)));
    const callback = (error: Error | null, message: Msg): void => (error ? undefined : this.onRouter(message));
    // Not `request`, which hears only the first of several routers.
    const reply = createInbox();
    keepSubscribed(connection, "router.start", { onMessage: (message) => this.onRouter(message) });
    if (this.onWakeMessage) keepSubscribed(connection, WAKE, { onMessage: this.onWakeMessage });
    connection.subscribe(reply, { callback });
    connection.publish("router.greet", "", { reply });
    void this.sendWithdrawal();
    this.beat();
  }

  /** The shortest interval that any router has asked for suits them all. */
  private onRouter(message: Msg): void {
    this.interval = Math.min(this.interval, intervalAskedFor(message.string()));
    this.beat();
  }

  private beat(): void {
    clearTimeout(this.nextBeat);
    if (!this.announcement || !this.connection || this.connection.isClosed()) return;
    try {
      this.connection.publish("router.register", JSON.stringify(this.announcement));
      this.progress.report(`registered ${this.announcement.uris.join(", ")} on the bus`);
    } catch (error) {
      this.progress.report(`cannot publish on the bus: ${messageOf(error)}`);
    }
    this.nextBeat = setTimeout(() => this.beat(), this.interval);
  }

  private async sendWithdrawal(): Promise<void> {
    const { withdrawn, connection } = this;
    if (!withdrawn || !connection) return;
    try {
      connection.publish("router.unregister", JSON.stringify(withdrawn));
      await connection.flush();
      if (this.withdrawn === withdrawn) this.withdrawn = null;
    } catch {
      // The next connection says it.
    }
  }
}

/** In milliseconds, from the body of a `router.start`. Infinity if it asks for none. */
export function intervalAskedFor(body: string): number {
  try {
    const start = JSON.parse(body) as { minimumRegisterIntervalInSeconds?: unknown; pruneThresholdInSeconds?: unknown };
    const seconds = [Number(start.minimumRegisterIntervalInSeconds), Number(start.pruneThresholdInSeconds) / 3];
    return Math.max(SHORTEST_INTERVAL, Math.min(...seconds.filter((value) => value > 0)) * 1000);
  } catch {
    return Infinity;
  }
}

function describe({ server, cause, advice }: BusTrouble): string {
  return advice ? `${server}: ${cause}: ${advice}` : `${server}: ${cause}`;
}
