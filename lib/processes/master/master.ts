import type { SendHandle } from "node:child_process";
import { OperatorError, messageOf } from "../../base/errors.js";
import { within } from "../../base/waiting.js";
import type { ReloadReport, UpgradeReport } from "../ipc/control-messages.js";
import {
  type BareHandle,
  type FromMaster,
  type Inheritance,
  KEEPER_PROTOCOL,
  type PeerMessage,
  type SocketName,
  type ToMaster,
} from "../ipc/keeper-messages.js";
import { logLine, Output } from "../../base/output.js";
import { preflight, RELEASE } from "./settings/preflight.js";
import { reread, type ResolveSettings } from "./settings/reread.js";
import { Router } from "./router.js";
import { readStatusIdentity } from "./settings/status-identity.js";
import { HALT_MS } from "./workers/worker-process.js";

const FLUSH_MS = 500;
const REAP_MS = 300;

/**
 * Runs a master in this process, which the keeper has forked. A `OperatorError` that `resolveSettings` throws at the
 * first start becomes the router's error and exit status.
 */
export function runMaster(resolveSettings: ResolveSettings): void {
  new Master(resolveSettings).greet();
}

/** A master's life, from its first word with the keeper to its exit. */
class Master {
  private readonly output = new Output();
  private readonly handles = new Map<SocketName, BareHandle>();
  private onBound: (bound: Extract<ToMaster, { type: "bound" }>) => void = () => {};
  private onBequest: (letter: PeerMessage | null) => void = () => {};
  private readonly awaitingShut: (() => void)[] = [];
  private router: Router | null = null;
  private ready = false;
  private exiting = false;

  constructor(private readonly resolveSettings: ResolveSettings) {}

  greet(): void {
    process.on("message", (message, handle) => this.onMessage(message as ToMaster, handle as BareHandle));
    process.on("disconnect", () => void this.halt());
    process.on("uncaughtException", (error) => {
      this.output.write(logLine("error", "the master met a fault of its own", { cause: error.stack ?? error }));
      void this.exit(1);
    });
    if (!process.connected) void this.halt();
    send({ type: "hello", protocol: KEEPER_PROTOCOL });
  }

  private onMessage(message: ToMaster, handle: BareHandle): void {
    switch (message.type) {
      case "start":
        return void this.start(message).catch((error: unknown) => this.fail(error));
      case "socket":
        if (!this.router || message.name === "control") return void this.handles.set(message.name, handle);
        return void this.router.takePort(message.name, handle, message.listeners).catch((error) => this.fail(error));
      case "shut":
        return this.awaitingShut.shift()?.();
      case "bound":
        return this.onBound(message);
      case "reload":
        // The outcome is logged, and a signal has nobody to answer.
        return void this.router?.reload().catch(() => {});
      case "upgrade":
        return void this.router?.succession.begin().catch(() => {});
      case "upgrade-failed":
        return this.router?.succession.onFailed(message.cause);
      case "yield":
        return void this.router?.succession.yield().then(() => this.exit(0));
      case "bequest":
        return this.onBequest(message.letter);
      case "superseded":
        return this.router?.succession.former?.onSuperseded();
      case "letter":
        return this.router?.succession.onLetter(message.from, message.letter);
      case "upgraded":
        return this.router?.succession.onUpgraded(message.outcome as UpgradeReport);
      case "stopping":
        return this.router?.failHealth();
      case "drain":
        return void Promise.resolve(this.router?.drain(message.timeout)).then(() => this.exit(0));
      case "halt":
        return void this.halt();
    }
  }

  private async start({
    inheritance: inherited,
    orphans,
    predecessor,
  }: Extract<ToMaster, { type: "start" }>): Promise<void> {
    const { inheritance, report } = await this.read(inherited, predecessor !== undefined);
    inheritance.statusIdentity ??= readStatusIdentity(inheritance.settings.status);
    send({ type: "bind", inheritance });
    const { listeners, isShut } = await new Promise<Parameters<typeof this.onBound>[0]>(
      (resolve) => (this.onBound = resolve),
    );
    const router = new Router(
      {
        inheritance,
        orphans,
        handles: this.handles,
        listeners,
        isShut,
        upgrade: predecessor ? { predecessor, report } : null,
        send,
        takeOver: () => {
          send({ type: "take-over" });
          return new Promise((resolve) => (this.onBequest = resolve));
        },
        shut: (only) => {
          send({ type: "shut", only });
          return new Promise((resolve) => this.awaitingShut.push(resolve));
        },
        resolveSettings: this.resolveSettings,
        remember: () => new Promise((resolve) => send({ type: "remember", inheritance }, undefined, () => resolve())),
        fail: (failure) => this.fail(failure),
      },
      this.output,
    );
    this.router = router;
    for (const warning of report.warnings) router.log.warn(warning);
    await router.start();
    this.ready = true;
    // The keeper hears first, so that a signal sent on seeing the line finds a router that drains.
    send({ type: "ready", outcome: router.succession.outcome }, undefined, () => router.logReady());
  }

  /** A master that replaces a dead one of its own release goes by what that one had read. */
  private async read(
    inherited: Inheritance | null,
    isUpgrade: boolean,
  ): Promise<{ inheritance: Inheritance; report: ReloadReport }> {
    const unchanged = { changed: [], needs_restart: [], warnings: [] };
    if (!inherited) {
      const { inheritance, warnings } = await preflight(await this.resolveSettings(null));
      return { inheritance, report: { ...unchanged, warnings } };
    }
    if (!isUpgrade && inherited.release === RELEASE) return { inheritance: inherited, report: unchanged };
    const { next, report } = await reread(inherited, this.resolveSettings, "upgrade");
    return { inheritance: { ...inherited, ...next, statusIdentity: undefined }, report };
  }

  private fail(error: unknown): void {
    const status = error instanceof OperatorError ? error.status : 1;
    send({ type: "failed", message: messageOf(error), status });
    // The keeper ends a generation that was never ready, and replaces a master that exits.
    if (this.ready) void this.exit(1);
  }

  /** Workers exit by themselves when the keeper lets go of them, unless they are frozen. */
  private async halt(): Promise<void> {
    if (this.router) await within(HALT_MS + REAP_MS, this.router.haltWorkers());
    await this.exit(0);
  }

  private async exit(status: number): Promise<void> {
    if (this.exiting) return;
    this.exiting = true;
    await Promise.all([this.output.flush(FLUSH_MS), within(FLUSH_MS, lastSent)]);
    // `process.exit` waits for the thread pool, where a lookup may be stuck on a resolver that does not answer.
    if (this.router?.resolving) process.kill(process.pid, "SIGKILL");
    process.exit(status);
  }
}

let lastSent: Promise<unknown> = Promise.resolve();

function send(message: FromMaster, handle?: SendHandle, onSent = (): void => {}): void {
  lastSent = new Promise((resolve) => {
    if (process.connected) process.send?.(message, handle, {}, resolve);
    else resolve(null);
  }).then(onSent);
}
