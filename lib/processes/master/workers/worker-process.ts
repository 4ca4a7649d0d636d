import { type ChildProcess, fork, type SendHandle } from "node:child_process";
import { bundlePath } from "../../../base/bundles.js";
import { unlessStalled } from "../../../base/waiting.js";
import { childNodeFlags, type Crash, describeExit } from "../../ipc/children.js";
import type { BareHandle } from "../../ipc/keeper-messages.js";
import { WORKER_NODE_FLAGS } from "../../ipc/heap-flags.js";
import { type FromWorker, KeeperPipe, type ToWorker, type ProcessStats } from "../../ipc/worker-messages.js";
import type { AcceptShare, WorkerLoad } from "./sharing.js";

/** A worker reports every second at least. */
const SILENCE_MS = 2000;
/** How long a worker has to log what it cuts. A keeper may give its master only a second to end. */
export const HALT_MS = 700;

export interface WorkerEvents {
  message(message: FromWorker): void;
  gone(how: string): void;
}

/** One worker, as its master sees it. */
export class WorkerProcess implements WorkerLoad {
  /** `filling` is from its `setup` until it listens on every port. */
  phase: "loading" | "filling" | "serving" | "gone" = "loading";
  /** It has been sent all of the table. */
  hasTable = false;
  servingSince = 0;
  listeners = 0;
  connections = 0;
  tunnels = 0;
  full = false;
  usesIoUring = false;
  /** Changes to the table that it has been sent and has not read. */
  backlog = 0;
  /** Why it could not apply the latest `reconfigure`. */
  refusal: string | null = null;
  /** As of its last `sync`. */
  stats: ProcessStats | null = null;
  /** Counted by the master's own timer, so that a pause of the whole machine is not taken for a hang. */
  silentChecks = 0;
  private crash?: Crash;
  heardAt = performance.now();
  private share: AcceptShare | null = null;
  private readonly child: ChildProcess;
  private readonly syncs = new Map<number, () => void>();
  private nextSync = 1;

  /** `number` is the lowest that was free, so a replacement goes on in the same series of `/metrics`. */
  constructor(
    readonly number: number,
    events: WorkerEvents,
  ) {
    this.child = fork(bundlePath("worker"), [], {
      execArgv: [...childNodeFlags(), ...WORKER_NODE_FLAGS],
      serialization: "advanced",
      stdio: ["ignore", 1, 2, "ipc", KeeperPipe.Life, KeeperPipe.Retire, KeeperPipe.Supersede],
    });
    const gone = (how: string): void => {
      if (this.phase === "gone") return;
      this.phase = "gone";
      for (const resolve of this.syncs.values()) resolve();
      events.gone(how);
    };
    this.child.on("message", (message: FromWorker) => {
      this.heardAt = performance.now();
      this.silentChecks = 0;
      if (message.type === "synced") this.onSynced(message.id, message.stats);
      else if (message.type === "crashed") this.crash = message;
      else events.message(message);
    });
    this.child.on("error", (error) => gone(`could not be started: ${error.message}`));
    // Unlike `exit`, this comes after its last message.
    this.child.on("close", (code, signal) => gone(describeExit(code, signal, this.crash)));
  }

  get pid(): number {
    return this.child.pid ?? 0;
  }

  get silent(): boolean {
    return performance.now() - this.heardAt > SILENCE_MS;
  }

  get eligible(): boolean {
    return this.phase === "serving" && !this.full && !this.silent;
  }

  get isConnected(): boolean {
    return this.child.connected;
  }

  get hasSetup(): boolean {
    return this.phase === "filling" || this.phase === "serving";
  }

  send(message: ToWorker, handle?: BareHandle): void {
    if (!this.child.connected) return;
    const changes = message.type === "table" ? message.count : 0;
    this.backlog += changes;
    // With a callback, a closed channel is no `error` event. The worker's end is noticed when it exits.
    this.child.send(message, handle as SendHandle, () => (this.backlog -= changes));
  }

  deliver(message: ToWorker): Promise<void> {
    return new Promise((resolve) => (this.isConnected ? this.child.send(message, () => resolve()) : resolve()));
  }

  /** Sends nothing if it already has this share. */
  offer(share: AcceptShare): void {
    if (share.ceiling === this.share?.ceiling && share.alwaysAccepts === this.share.alwaysAccepts) return;
    this.share = share;
    this.send({ type: "share", ...share });
  }

  /** Settles once all that it was sent has taken effect, or it is gone. */
  sync(): Promise<void> {
    const id = this.nextSync++;
    this.send({ type: "sync", id });
    return new Promise((resolve) => this.syncs.set(id, resolve));
  }

  /** As `sync`, however much it has yet to read; but false once it has been silent for `ms`. */
  syncUnlessSilent(ms: number, synced = this.sync()): Promise<boolean> {
    return unlessStalled(ms, synced, () => this.heardAt);
  }

  /** Has it cut its connections and exit, and kills it if it does not. */
  halt(): void {
    this.send({ type: "halt" });
    setTimeout(() => this.kill(), HALT_MS).unref();
  }

  kill(): void {
    this.child.kill("SIGKILL");
  }

  private onSynced(id: number, stats: ProcessStats): void {
    this.stats = stats;
    this.syncs.get(id)?.();
    this.syncs.delete(id);
  }
}
