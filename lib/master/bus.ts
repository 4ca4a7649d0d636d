import { randomUUID } from "node:crypto";
import { unescape } from "node:querystring";
import { setTimeout as sleep } from "node:timers/promises";
import { connect, type ConnectionOptions, Events, type Msg, type NatsConnection, type Status } from "nats";
import { localAddress } from "../config/local-address.js";
import { heartbeatInterval, type Settings } from "../config/router-settings.js";
import { codeOf, messageOf } from "../ipc/failure.js";
import { BadMessage, readAnnouncement, readWithdrawal } from "../registry/announcement.js";
import type { Registry } from "../registry/registry.js";
import { BoundedWarning, type Log } from "./log.js";
import { latch, within } from "./waiting.js";

const RECONNECT_MS = 500;
const CONNECT_TIMEOUT_MS = 3000;
const PING_MS = 5000;
/** In a flood the answer to a ping waits behind every message, and to give up then would lose them all. */
const PINGS_UNANSWERED = 5;
/** What the 2012 router called itself in `router.start`. */
const LEGACY_VERSION = 0.98;

/** The router's one connection to NATS. It keeps trying for as long as the router runs. */
export class Bus {
  state: "connected" | "disconnected" = "disconnected";
  badMessages = 0;
  /** Opens when the first try has either subscribed or failed. */
  readonly tried = latch();
  private connection: NatsConnection | null = null;
  /** Counts connections, so that a round trip is not credited to a later one. */
  private epoch = 0;
  private lastTrouble: string | null = null;
  /** What the router goes by on the bus. */
  readonly id: string;
  private readonly answers = new Map<string, () => string>();
  private readonly listeners: (() => void)[] = [];
  private readonly greeting: string;
  private readonly dropped: BoundedWarning;

  constructor(
    private readonly settings: Settings,
    private readonly registry: Registry,
    private readonly log: Log,
  ) {
    this.dropped = new BoundedWarning(log, "dropped a bad bus message");
    this.id = `${settings.component.index}-${randomUUID()}`;
    this.answer("router.greet", () => this.greeting);
    this.greeting = JSON.stringify({
      id: this.id,
      version: LEGACY_VERSION,
      hosts: [settings.proxy.localAddress ?? localAddress(settings.bind)],
      // Publishers read whole seconds, and one of them crashes on zero.
      minimumRegisterIntervalInSeconds: Math.max(Math.floor(heartbeatInterval(settings.routeTtl) / 1000), 1),
      pruneThresholdInSeconds: Math.max(Math.floor(settings.routeTtl / 1000), 1),
    });
  }

  /** Replies to each request on `subject`. Call it before `run`. */
  answer(subject: string, reply: () => string): void {
    this.answers.set(subject, reply);
  }

  /** `listener` is called after each connection, the first and those that follow an outage. */
  whenConnected(listener: () => void): void {
    this.listeners.push(listener);
  }

  /** False if the bus is down, and the message is lost. */
  publish(subject: string, body: string | Uint8Array): boolean {
    if (this.state !== "connected" || !this.connection || this.connection.isClosed()) return false;
    this.connection.publish(subject, body);
    return true;
  }

  /** The client reconnects by itself, but only after a first success, and not once it has closed. */
  async run(): Promise<never> {
    setInterval(() => this.announce(), this.settings.bus.announceInterval);
    for (;;) {
      try {
        this.connection = await connect(connectionOptions(this.settings.nats));
        await this.serve(this.connection);
      } catch (error) {
        this.onTrouble(codeOf(error) ?? (error ? messageOf(error) : "closed by the server"));
      }
      await this.connection?.close();
      this.connection = null;
      this.state = "disconnected";
      this.tried.open();
      await sleep(RECONNECT_MS);
    }
  }

  /** True once everything that the server had for this router has been read. */
  async caughtUp(): Promise<boolean> {
    const { connection, epoch } = this;
    if (!connection) return false;
    const answered = await within(3 * PING_MS, connection.flush()).catch(() => false);
    return answered && epoch === this.epoch && this.state === "connected";
  }

  private async serve(connection: NatsConnection): Promise<void> {
    const { maxNames } = this.settings.bus;
    this.subscribe(connection, "router.register", (message) => {
      const body = bodyOf(message);
      this.registry.register("bus", readAnnouncement(this.parse(body), maxNames), performance.now(), body);
    });
    this.subscribe(connection, "router.unregister", (message) => {
      this.registry.unregister("bus", readWithdrawal(this.parse(bodyOf(message)), maxNames));
    });
    for (const [subject, answer] of this.answers) {
      this.subscribe(connection, subject, (message) => void message.respond(answer()));
    }
    const statuses = connection.status();
    this.onConnected(connection);
    void this.caughtUp().then(this.tried.open);
    for await (const status of statuses) this.onStatus(connection, status);
  }

  /** With a callback the client queues nothing, and keeps the order between subjects. */
  private subscribe(connection: NatsConnection, subject: string, handle: (message: Msg) => void): void {
    connection.subscribe(subject, {
      callback: (refusal, message) => {
        if (refusal) return;
        // An exception that reached the client would end its reading for good.
        try {
          handle(message);
        } catch (error) {
          this.badMessages++;
          this.dropped.warn({ subject, cause: messageOf(error), bytes: message.data.length });
        }
      },
    });
  }

  private parse(body: Buffer): unknown {
    const { maxMessage } = this.settings.bus;
    if (body.length > maxMessage) throw new BadMessage(`it is larger than the limit of ${maxMessage} bytes`);
    try {
      return JSON.parse(body.toString());
    } catch {
      throw new BadMessage("it is not JSON");
    }
  }

  private onStatus(connection: NatsConnection, { type, data, permissionContext }: Status): void {
    if (type === Events.Reconnect && this.state === "disconnected") this.onConnected(connection);
    else if (type === Events.Disconnect && this.state === "connected") {
      this.state = "disconnected";
      this.log.warn({ server: data }, "lost the bus");
    } else if (type === Events.Error && permissionContext) {
      const { operation, subject } = permissionContext;
      this.log.error({ operation, subject }, "the bus denies the router a subject; grant it to the router's user");
    } else if (type === Events.Error) this.onTrouble(data as string);
  }

  private onConnected(connection: NatsConnection): void {
    this.state = "connected";
    this.epoch++;
    this.lastTrouble = null;
    this.registry.restartClocks("bus", performance.now());
    this.log.info({ server: connection.getServer() }, "connected to the bus");
    this.announce();
    for (const listener of this.listeners) listener();
  }

  private onTrouble(cause: string): void {
    if (cause === this.lastTrouble) return;
    this.lastTrouble = cause;
    const servers = this.settings.nats.map((url) => parseUrl(url).host);
    this.log.warn({ servers, cause }, "cannot use the bus; still trying");
  }

  private announce(): void {
    this.publish("router.start", this.greeting);
  }
}

/** The client never reuses the memory of a message. */
function bodyOf({ data }: Msg): Buffer {
  return Buffer.isBuffer(data) ? data : Buffer.from(data.buffer, data.byteOffset, data.length);
}

function parseUrl(url: string): URL {
  return new URL(url.includes("://") ? url : `nats://${url}`);
}

function connectionOptions(addresses: string[]): ConnectionOptions {
  const urls = addresses.map(parseUrl);
  return {
    name: "router2g",
    servers: urls.map(({ host }) => host),
    ...credentials(urls),
    ...(urls.some(({ protocol }) => protocol === "tls:") && { tls: {} }),
    maxReconnectAttempts: -1,
    reconnectTimeWait: RECONNECT_MS,
    // Otherwise it stops for good at the second refusal, which may be no more than a server being set up.
    ignoreAuthErrorAbort: true,
    timeout: CONNECT_TIMEOUT_MS,
    pingInterval: PING_MS,
    maxPingOut: PINGS_UNANSWERED,
    // Its own resolver would pass over /etc/hosts and the search domains.
    resolve: false,
  };
}

/** The client ignores credentials in a URL, and takes one set for all servers. A user alone is a token. */
function credentials(urls: URL[]): ConnectionOptions {
  const url = urls.find(({ username }) => username !== "");
  if (!url) return {};
  const user = unescape(url.username);
  return url.password === "" ? { token: user } : { user, pass: unescape(url.password) };
}
