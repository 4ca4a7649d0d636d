import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { ErrorCode, Events, type Msg, type NatsConnection } from "nats";
import { codeOf, messageOf } from "../../base/errors.js";
import { parseJson } from "../../base/json.js";
import { reportProgress } from "../../base/progress.js";
import { latch, unlessStalled, within } from "../../base/waiting.js";
import { lastComplaint } from "./client.js";
import { BusDialler, type BusTrouble, troubleOf } from "./dialler.js";
import { MessageReader, REGISTER, UNREGISTER } from "./message-reader.js";
import { PING_MS, RECONNECT_MS } from "./options.js";
import { keepSubscribed } from "./subscription.js";
import { localAddress } from "../../config/local-address.js";
import { heartbeatInterval, type Settings } from "../../config/router-settings.js";
import { BoundedWarning, type Log } from "../../base/log.js";
import type { Registry } from "../registry.js";

/** What the 2012 router called itself in `router.start`. */
const LEGACY_VERSION = 0.98;
/** A bus that sends nothing for this long has no backlog for the router, or is out of reach. */
const BACKLOG_SILENCE_MS = 3000;
const MESSAGES_PER_REPORT = 1000;

/** The router's one connection to NATS. It keeps trying for as long as the router runs. */
export class Bus {
  state: "connected" | "disconnected" = "disconnected";
  badMessages = 0;
  connects = 0;
  /** Opens when the first try has either subscribed or failed. */
  readonly tried = latch();
  private connection: NatsConnection | null = null;
  private readonly dialler: BusDialler;
  private isClosed = false;
  private messages = 0;
  /** How many wait for the backlog to be read. */
  private backlogReaders = 0;
  private greetingWaitsFor: Promise<void> | null = null;
  private announcer: NodeJS.Timeout | undefined;
  private lastTrouble: string | null = null;
  /** What the router goes by on the bus. */
  readonly id: string;
  private readonly answers = new Map<string, () => string>();
  private readonly slowAnswers = new Map<string, (question: unknown) => Promise<string | null>>();
  private readonly listeners: (() => void)[] = [];
  /** The subjects that this connection may not hear. */
  private readonly denied = new Set<string>();
  /** Ends each wait for a round trip. The client would leave those of a lost connection waiting. */
  private readonly waits = new Set<() => void>();
  private readonly greeting: string;
  private readonly dropped: BoundedWarning;
  private readonly skipped: BoundedWarning;

  /** Throws `UsageError` if a file of the bus's settings cannot be used. */
  constructor(
    private readonly settings: Settings,
    private readonly registry: Registry,
    private readonly log: Log,
  ) {
    this.dialler = new BusDialler(settings);
    this.dropped = new BoundedWarning(log, "dropped a bad bus message");
    this.skipped = new BoundedWarning(log, "skipped a bad URI in a bus message");
    this.id = `${settings.component.index}-${randomUUID()}`;
    this.whenConnected(() => this.connects++);
    this.answer("router.greet", () => this.greeting);
    this.greeting = JSON.stringify({
      id: this.id,
      version: LEGACY_VERSION,
      hosts: [settings.proxy.localAddress ?? localAddress(settings.bind)],
      // Publishers read whole seconds, and one of them crashes on zero.
      minimumRegisterIntervalInSeconds: Math.max(Math.floor(announcedHeartbeat(settings) / 1000), 1),
      pruneThresholdInSeconds: Math.max(Math.floor(settings.routeTtl / 1000), 1),
    });
  }

  /** Whether an app's heartbeat would reach the router. */
  get hearsApps(): boolean {
    return this.state === "connected" && !this.denied.has(REGISTER);
  }

  /** Replies to each request on `subject`. Call it before `run`. */
  answer(subject: string, reply: () => string): void {
    this.answers.set(subject, reply);
  }

  /** As `answer`, for a request in JSON. Null leaves it unanswered, and an exception counts it as a bad message. */
  answerLater(subject: string, reply: (question: unknown) => Promise<string | null>): void {
    this.slowAnswers.set(subject, reply);
  }

  /** `listener` is called after each connection, the first and those that follow an outage. */
  whenConnected(listener: () => void): void {
    this.listeners.push(listener);
  }

  /** The first connection asks the apps to register only when `time` has settled. Call it before `run`. */
  greetAfter(time: Promise<void>): void {
    this.greetingWaitsFor = time;
  }

  /** False if the message is lost: the bus is down, or takes none so large. */
  publish(subject: string, body: string | Uint8Array): boolean {
    if (this.state !== "connected" || !this.connection || this.connection.isClosed()) return false;
    try {
      this.connection.publish(subject, body);
      return true;
    } catch (error) {
      this.log.warn({ subject, cause: codeOf(error) ?? messageOf(error) }, "cannot publish on the bus");
      return false;
    }
  }

  async run(): Promise<void> {
    const { announceInterval } = this.settings.bus;
    if (announceInterval > 0) this.announcer = setInterval(() => this.announce(), announceInterval);
    while (!this.isClosed) {
      // Messages are lost until there is a connection, so only a try that follows hard on another waits.
      const pause = sleep(RECONNECT_MS);
      const outcome = await this.dialler.dial();
      if (Array.isArray(outcome)) this.onTrouble(outcome);
      else await this.serve(outcome);
      this.tried.open();
      await pause;
    }
  }

  /** Waits until what the server already has for this master has been read, or until no more comes. */
  async readBacklog(): Promise<void> {
    this.backlogReaders++;
    await unlessStalled(BACKLOG_SILENCE_MS, this.caughtUp(), () => this.messages);
    this.backlogReaders--;
  }

  /** Leaves the bus for good. */
  async close(): Promise<void> {
    this.isClosed = true;
    clearInterval(this.announcer);
    await this.connection?.close();
  }

  /** True once everything that the server had for this router has been read. */
  async caughtUp(): Promise<boolean> {
    const { connection } = this;
    if (!connection) return false;
    const { opened, open } = latch();
    this.waits.add(open);
    const answered = await within(3 * PING_MS, Promise.race([connection.flush(), opened])).catch(() => false);
    this.waits.delete(open);
    return answered && connection === this.connection && this.hearsApps;
  }

  private async serve(connection: NatsConnection): Promise<void> {
    if (this.isClosed) return connection.close();
    const server = connection.getServer();
    if (!connection.isClosed()) this.onConnected(connection);
    const error = await connection.closed();
    this.connection = null;
    this.state = "disconnected";
    this.denied.clear();
    for (const endWait of this.waits) endWait();
    if (this.isClosed) return;
    const { cause, advice } = troubleOf(server, error);
    this.log.warn({ server, cause, advice }, "lost the bus");
  }

  private listen(connection: NatsConnection): void {
    const reader = new MessageReader(this.settings, this.registry, (subject, fault) => {
      this.badMessages++;
      this.skipped.warn({ subject, cause: fault.message });
    });
    this.subscribe(connection, REGISTER, (message) => reader.register(bodyOf(message), performance.now()));
    this.subscribe(connection, UNREGISTER, (message) => reader.unregister(bodyOf(message)));
    for (const [subject, answer] of this.answers) {
      this.subscribe(connection, subject, (message) => void message.respond(answer()));
    }
    for (const [subject, answer] of this.slowAnswers) {
      this.subscribe(connection, subject, (message) => {
        if (message.data.length > this.settings.bus.maxMessage) throw new Error("it is larger than bus.max_message");
        answer(parseJson(message.string())).then(
          (reply) => reply !== null && message.reply && this.publish(message.reply, reply),
          (error: unknown) => this.drop(subject, message, error),
        );
      });
    }
  }

  private drop(subject: string, { data }: Msg, error: unknown): void {
    this.badMessages++;
    this.dropped.warn({ subject, cause: messageOf(error), bytes: data.length });
  }

  private subscribe(connection: NatsConnection, subject: string, handle: (message: Msg) => void): void {
    keepSubscribed(connection, subject, {
      onMessage: (message) => {
        if (++this.messages % MESSAGES_PER_REPORT === 0 && this.backlogReaders > 0) {
          reportProgress("catching up with the bus", this.messages, undefined, "messages");
        }
        try {
          handle(message);
        } catch (error) {
          this.drop(subject, message, error);
        }
      },
      onDenied: () => {
        this.denied.add(subject);
        this.reportDenial("subscription", subject);
      },
      onGranted: () => {
        this.denied.delete(subject);
        this.log.info({ subject }, "the bus now grants the router a subject");
        if (subject === REGISTER) this.askAppsToRegister();
      },
    });
  }

  /** A server keeps the connection after some refusals, such as that of one subscription too many. */
  private async reportRefusals(connection: NatsConnection): Promise<void> {
    for await (const { type, data, permissionContext } of connection.status()) {
      if (type !== Events.Error) continue;
      if (permissionContext?.operation === "publish") this.reportDenial("publish", permissionContext.subject);
      if (data !== ErrorCode.ProtocolError) continue;
      this.log.warn({ cause: lastComplaint(connection) }, "the bus reports an error");
    }
  }

  private reportDenial(operation: string, subject: string): void {
    this.log.error({ operation, subject }, "the bus denies the router a subject; grant it to the router's user");
  }

  private onConnected(connection: NatsConnection): void {
    void this.reportRefusals(connection);
    this.listen(connection);
    this.connection = connection;
    this.state = "connected";
    this.lastTrouble = null;
    this.log.info({ server: connection.getServer() }, "connected to the bus");
    this.askAppsToRegister();
    for (const listener of this.listeners) listener();
    void this.caughtUp().then(this.tried.open);
  }

  private onTrouble(troubles: BusTrouble[]): void {
    const { cause, advice } = troubles.find((trouble) => trouble.advice) ?? troubles[0];
    if (cause === this.lastTrouble) return;
    this.lastTrouble = cause;
    const servers = troubles.map(({ server }) => server);
    this.log.warn({ servers, cause, advice }, "cannot use the bus; still trying");
  }

  private askAppsToRegister(): void {
    this.registry.lifetimes.restartClocks("bus", performance.now());
    if (this.greetingWaitsFor) void this.greetingWaitsFor.then(() => this.announce());
    else this.announce();
    this.greetingWaitsFor = null;
  }

  private announce(): void {
    this.publish("router.start", this.greeting);
  }
}

/** The client never reuses the memory of a message. */
function bodyOf({ data }: Msg): Buffer {
  return Buffer.isBuffer(data) ? data : Buffer.from(data.buffer, data.byteOffset, data.length);
}

/** In milliseconds. An app may miss two heartbeats, whatever the settings say. */
function announcedHeartbeat({ bus, routeTtl }: Settings): number {
  return bus.heartbeat === null ? heartbeatInterval(routeTtl) : Math.min(bus.heartbeat, routeTtl / 3);
}
