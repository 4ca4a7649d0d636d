import type { SendHandle } from "node:child_process";
import { Failure, messageOf } from "../ipc/failure.js";
import type { BareHandle, FromMaster, Inheritance, SocketName, ToMaster } from "../ipc/keeper-messages.js";
import { PROTOCOL_VERSION } from "../ipc/worker-messages.js";
import { logLine, Output } from "../observe/output.js";
import { preflight } from "./preflight.js";
import type { ResolveSettings } from "./reloader.js";
import { Router } from "./router.js";
import { readStatusIdentity } from "./status-identity.js";
import { within } from "./waiting.js";

const FLUSH_MS = 500;
const REAP_MS = 300;

/**
 * Runs a master in this process, which the keeper has forked. A `Failure` that `resolveSettings` throws at the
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
    send({ type: "hello", protocol: PROTOCOL_VERSION });
  }

  private onMessage(message: ToMaster, handle: BareHandle): void {
    switch (message.type) {
      case "start":
        return void this.start(message.inheritance, message.orphans).catch((error: unknown) => this.fail(error));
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
      case "stopping":
        return this.router?.failHealth();
      case "drain":
        return void Promise.resolve(this.router?.drain()).then(() => this.exit(0));
      case "halt":
        return void this.halt();
    }
  }

  private async start(inherited: Inheritance | null, orphans: boolean): Promise<void> {
    const { inheritance, warnings } = inherited
      ? { inheritance: inherited, warnings: [] }
      : await preflight(await this.resolveSettings(null));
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
        open: () => send({ type: "open" }),
        shut: () => {
          send({ type: "shut" });
          return new Promise((resolve) => this.awaitingShut.push(resolve));
        },
        resolveSettings: this.resolveSettings,
        remember: () => new Promise((resolve) => send({ type: "remember", inheritance }, undefined, () => resolve())),
        stop: (connection) => send({ type: "stop" }, connection),
        fail: (failure) => this.fail(failure),
      },
      this.output,
    );
    this.router = router;
    for (const warning of warnings) router.log.warn(warning);
    await router.start();
    this.ready = true;
    // The keeper hears first, so that a signal sent on seeing the line finds a router that drains.
    process.send?.({ type: "ready" } satisfies FromMaster, () => router.logReady());
  }

  private fail(error: unknown): void {
    const status = error instanceof Failure ? error.status : 1;
    send({ type: "failed", message: messageOf(error), status });
    // The keeper ends a generation that was never ready, and replaces a master that exits.
    if (this.ready) void this.exit(1);
  }

  /** Workers exit by themselves when the keeper lets go of them, unless they are frozen. */
  private async halt(): Promise<void> {
    if (this.router) await within(REAP_MS, this.router.killWorkers());
    await this.exit(0);
  }

  private async exit(status: number): Promise<void> {
    if (this.exiting) return;
    this.exiting = true;
    await this.output.flush(FLUSH_MS);
    // `process.exit` waits for the thread pool, where a lookup may be stuck on a resolver that does not answer.
    if (this.router?.resolving) process.kill(process.pid, "SIGKILL");
    process.exit(status);
  }
}

function send(message: FromMaster, handle?: SendHandle, onSent = (): void => {}): void {
  if (process.connected) process.send?.(message, handle, {}, onSent);
  else onSent();
}
