import type { Socket } from "node:net";
import { Backoff } from "../ipc/children.js";
import type { Listeners } from "../ipc/control-messages.js";
import { Failure, messageOf } from "../ipc/failure.js";
import type { BareHandle, FromMaster, Inheritance, PortName } from "../ipc/keeper-messages.js";
import { monotonicNow } from "../ipc/monotonic.js";
import { type LogLevel, PROTOCOL_VERSION } from "../ipc/worker-messages.js";
import { LEVEL_NUMBERS, logLine, Output } from "../observe/output.js";
import { escapeControls } from "../observe/terminal.js";
import { Generation } from "./generation.js";
import { removePidFile, writePidFile } from "./pid-file.js";
import { Sockets } from "./sockets.js";

export interface KeeperOptions {
  /** A module that calls `runMaster`. */
  masterEntry: string | URL;
  /** The master's `process.argv.slice(2)`. */
  argv: string[];
  /** Starts with no port bound. The agent then says when to take them, and writes the pid file. */
  underAgent?: boolean;
  /** Called once, when the router first serves. */
  onReady?: (listeners: Listeners) => void;
  /** Called once, when the router begins to stop or fails to start. */
  onStopping?: (failure?: Failure) => void;
}

const STATUS_PORTS: PortName[] = ["status", "status_routes", "status_tls"];
const FLUSH_MS = 300;
/** How long a master has to pass on the order to drain, before the keeper tells its workers itself. */
const RELAY_MS = 1000;
/** One Ctrl-C arrives twice under a parent that forwards signals, as npm does. */
const ECHO_MS = 200;

/** Runs the router in this process, and exits the process when the router has stopped. */
export function runKeeper(options: KeeperOptions): void {
  const keeper = new Keeper(options);
  for (const signal of ["SIGTERM", "SIGINT", "SIGUSR1"]) process.on(signal, () => keeper.onStopSignal(signal));
  process.on("SIGHUP", () => keeper.reload());
  process.on("SIGUSR2", (signal) =>
    keeper.log("warn", "this signal does nothing; restart to run new code", { signal }),
  );
  keeper.startGeneration();
}

class Keeper {
  private phase: "starting" | "serving" | "stopping" | "draining" | "ending" = "starting";
  private readonly output = new Output();
  private readonly sockets: Sockets;
  private readonly generations = new Set<Generation>();
  private readonly backoff = new Backoff();
  /** The connections of `stop` commands, whose end tells them that the router is gone. */
  private readonly awaitingExit: Socket[] = [];
  private inheritance: Inheritance | null = null;
  private opened: Promise<void> | null = null;
  private replacement?: NodeJS.Timeout;
  private stopSignal: { name: string; at: number } | null = null;
  private isReloadOwed = false;
  private failure: Failure | null = null;

  constructor(private readonly options: KeeperOptions) {
    this.sockets = new Sockets(options.underAgent ?? false);
  }

  startGeneration(): void {
    try {
      const generation: Generation = new Generation(this.options.masterEntry, this.options.argv, {
        message: (message, connection) => this.onMessage(generation, message, connection),
        masterGone: (how) => this.onMasterGone(generation, how),
        gone: () => this.onGone(generation),
      });
      this.generations.add(generation);
    } catch (error) {
      // Node throws some failures to fork, ENOMEM among them, and reports others as events.
      const cause = `could not be started: ${messageOf(error)}`;
      if (this.phase === "starting") this.failStart(new Failure(`the master ${cause}\nCheck the free memory.`));
      else this.replaceMaster(0, { cause });
    }
  }

  onStopSignal(name: string): void {
    const first = this.stopSignal;
    this.stopSignal ??= { name, at: performance.now() };
    if (!first) return this.stop(name);
    if (name === "SIGINT" && first.name === name && performance.now() - first.at < ECHO_MS) return;
    this.log("warn", "stopping at once", { signal: name });
    this.end();
  }

  /** With no master ready, the next one to be ready does it. */
  reload(): void {
    if (!this.running) return;
    const current = [...this.generations].find(({ masterAlive, readyAt }) => masterAlive && readyAt !== null);
    this.isReloadOwed = !current;
    current?.send({ type: "reload" });
  }

  log(level: LogLevel, message: string, fields?: object): void {
    if (LEVEL_NUMBERS[level] < LEVEL_NUMBERS[this.inheritance?.settings.logLevel ?? "info"]) return;
    this.output.write(logLine(level, message, fields));
  }

  private get running(): boolean {
    return this.phase === "starting" || this.phase === "serving";
  }

  private onMessage(generation: Generation, message: FromMaster, connection?: Socket): void {
    switch (message.type) {
      case "hello":
        return this.onHello(generation, message.protocol);
      case "bind":
        this.inheritance = message.inheritance;
        return void this.handSockets(generation, message.inheritance);
      case "remember":
        this.inheritance = message.inheritance;
        return;
      case "ready":
        return this.onReady(generation);
      case "open":
        if (this.running) this.sockets.seekPorts((name, handle) => this.handPort(name, handle));
        return;
      case "shut":
        this.sockets.shutPorts();
        return generation.send({ type: "shut" });
      case "failed":
        return this.onFailed(generation, new Failure(message.message, message.status));
      case "stop":
        if (connection) this.awaitingExit.push(connection.on("error", () => {}));
        return this.stop("command");
    }
  }

  private onHello(generation: Generation, protocol: number): void {
    if (protocol !== PROTOCOL_VERSION) {
      return this.onFailed(generation, new Failure("the code on disk is of another release\nRestart the router."));
    }
    const orphans = [...this.generations].some((other) => other.readyAt !== null);
    generation.send({ type: "start", inheritance: this.inheritance, orphans });
  }

  private async handSockets(generation: Generation, { settings }: Inheritance): Promise<void> {
    if (!this.running) return;
    try {
      await (this.opened ??= this.sockets.open(settings).then(() => this.writePid()));
    } catch (error) {
      return this.onFailed(generation, error instanceof Failure ? error : new Failure(messageOf(error)));
    }
    const { handles, listeners, isShut } = this.sockets;
    for (const [name, handle] of handles) generation.send({ type: "socket", name, listeners }, handle);
    generation.send({ type: "bound", listeners, isShut });
    generation.hasSockets = true;
  }

  private handPort(name: PortName, handle: BareHandle): void {
    const { listeners } = this.sockets;
    for (const generation of this.generations) {
      if (generation.hasSockets) generation.send({ type: "socket", name, listeners }, handle);
    }
  }

  private writePid(): void {
    const file = this.inheritance?.settings.pidFile;
    if (file && !this.options.underAgent) writePidFile(file, process.pid);
  }

  private onReady(generation: Generation): void {
    if (!this.running) return;
    generation.readyAt = performance.now();
    for (const other of this.generations) if (other !== generation) this.retire(other);
    if (this.isReloadOwed) this.reload();
    if (this.phase === "serving") return;
    this.phase = "serving";
    this.options.onReady?.(this.sockets.listeners);
  }

  private onFailed(generation: Generation, failure: Failure): void {
    if (this.phase === "starting") return this.failStart(failure);
    if (this.running) this.log("error", "the master cannot run", { pid: generation.pid, cause: failure.message });
    if (generation.readyAt === null) generation.end();
  }

  private failStart(failure: Failure): void {
    this.failure = failure;
    this.options.onStopping?.(failure);
    this.end();
  }

  private onMasterGone(generation: Generation, how: string): void {
    if (this.phase === "starting") {
      return this.failStart(new Failure(`the master ${how} while starting\nCheck the installation.`));
    }
    if (!this.running) return this.sockets.close(...STATUS_PORTS);
    // Only the workers of a generation that became ready are worth keeping until the next one is.
    if (generation.readyAt === null) this.retire(generation);
    const servedMs = generation.readyAt === null ? 0 : performance.now() - generation.readyAt;
    this.replaceMaster(servedMs, { pid: generation.pid, cause: how });
  }

  private replaceMaster(servedMs: number, death: { pid?: number; cause: string }): void {
    const pause = this.backoff.next(servedMs);
    this.log("error", "the master died", { ...death, replace_in_ms: pause });
    this.replacement = setTimeout(() => this.startGeneration(), pause);
  }

  private onGone(generation: Generation): void {
    this.generations.delete(generation);
    if (!this.running && this.generations.size === 0) void this.exit();
  }

  private retire(generation: Generation): void {
    generation.retire();
    setTimeout(() => generation.end(), this.inheritance?.settings.drainTimeout);
  }

  private stop(reason: string): void {
    if (!this.running) return;
    clearTimeout(this.replacement);
    this.options.onStopping?.();
    if (this.phase === "starting" || !this.inheritance) return this.end();
    const { settings, warmAt } = this.inheritance;
    const { drainTimeout } = settings;
    const isWarmingShut = settings.shutDuringWarmup && monotonicNow() < (warmAt ?? Infinity);
    // No balancer sends anything to ports that are shut, so there is none to wait for.
    const drainWait = this.sockets.isShut || isWarmingShut ? 0 : settings.drainWait;
    this.sockets.stopSeeking();
    this.phase = "stopping";
    this.log("info", "stopping", { reason, drain_wait_ms: drainWait, drain_timeout_ms: drainTimeout });
    if (this.generations.size === 0) return this.end();
    if (![...this.generations].some((generation) => generation.masterAlive)) this.sockets.close(...STATUS_PORTS);
    for (const generation of this.generations) generation.send({ type: "stopping" });
    setTimeout(() => this.drain(drainTimeout), drainWait);
  }

  private drain(timeout: number): void {
    if (this.phase !== "stopping") return;
    this.phase = "draining";
    this.sockets.close("http", "https");
    for (const generation of this.generations) {
      generation.send({ type: "drain" });
      setTimeout(() => generation.retire(), generation.masterAlive ? RELAY_MS : 0);
    }
    setTimeout(() => {
      if (this.phase !== "draining") return;
      this.log("warn", "the drain timeout has passed; closing the connections that are left");
      this.end();
    }, timeout);
  }

  private end(): void {
    if (this.phase === "ending") return;
    this.phase = "ending";
    for (const generation of this.generations) generation.end();
    if (this.generations.size === 0) void this.exit();
  }

  private async exit(): Promise<void> {
    this.phase = "ending";
    await this.opened?.catch(() => {});
    if (this.inheritance?.settings.pidFile) removePidFile(this.inheritance.settings.pidFile, process.pid);
    try {
      this.sockets.release();
    } catch (error) {
      this.log("warn", "cannot remove the lock; it will not hinder the next start", { cause: messageOf(error) });
    }
    if (this.failure) {
      this.output.writeError(`router2g: ${this.failure.message.split("\n").map(escapeControls).join("\n")}`);
    } else this.log("info", "stopped");
    await this.output.flush(FLUSH_MS);
    process.exit(this.failure?.status ?? 0);
  }
}
