import { type ChildProcess, fork, type SendHandle } from "node:child_process";
import type { Socket } from "node:net";
import { childNodeFlags, type Crash, describeExit } from "../ipc/children.js";
import { MASTER_NODE_FLAGS } from "../ipc/heap-flags.js";
import type { BareHandle, FromMaster, MasterState, ToMaster } from "../ipc/keeper-messages.js";
import { KeeperPipe } from "../ipc/worker-messages.js";
import type { Release } from "./release.js";
import { WorkerWatchdog } from "./worker-watchdog.js";

export interface GenerationEvents {
  message(message: FromMaster, connection?: Socket): void;
  masterGone(how: string): void;
  /** One that has outlived its master is about to be killed. */
  workerHung(pid: number, silence: number): void;
  /** Its master and all its workers have gone. */
  gone(): void;
}

/** How long a master has to write out its log once it has been told to end. */
const FINAL_FLUSH_MS = 1500;
/** Workers get this long to move their tunnels, however short the deadline. */
const HANDOVER_MS = 15_000;
const LONGEST_TIMER_MS = 2 ** 31 - 1;

/** A master and the workers that it forks, as the keeper sees them. */
export class Generation {
  /** When its master said that it was ready. */
  readyAt: number | null = null;
  masterAlive = true;
  /** Its master has been sent the sockets. */
  hasSockets = false;
  /** The latest that its master has sent. */
  masterState: MasterState | null = null;
  private readonly master: ChildProcess;
  private readonly watchdog = new WorkerWatchdog();
  private crash?: Crash;
  private deadline?: NodeJS.Timeout;

  constructor(
    readonly release: Release,
    argv: string[],
    events: GenerationEvents,
  ) {
    this.master = fork(release.entry, argv, {
      execArgv: [...childNodeFlags(release.prelude), ...MASTER_NODE_FLAGS],
      stdio: ["ignore", 1, 2, "ipc", "pipe", "pipe", "pipe"],
    });
    const masterGone = (how: string): void => {
      if (!this.masterAlive) return;
      this.masterAlive = false;
      this.watchdog.start(this.masterState?.settings.hungWorkerTime ?? 0, (...hung) => events.workerHung(...hung));
      events.masterGone(how);
    };
    this.master.on("message", (message: FromMaster, connection) => {
      if (message.type === "crashed") this.crash = message;
      else events.message(message, connection as Socket);
    });
    this.master.on("error", (error) => masterGone(`could not be started: ${error.message}`));
    this.master.on("exit", (code, signal) => {
      const afterLastMessage = (): void => masterGone(describeExit(code, signal, this.crash));
      if (this.master.connected) this.master.once("disconnect", afterLastMessage);
      else afterLastMessage();
    });
    // Node emits `close` once the process has exited and all its pipes have closed.
    this.master.on("close", () => {
      clearTimeout(this.deadline);
      void this.watchdog.finish(FINAL_FLUSH_MS).then(() => events.gone());
    });
    for (const pipe of [KeeperPipe.Life, KeeperPipe.Retire, KeeperPipe.Supersede]) {
      const socket = this.pipe(pipe);
      socket?.on("error", () => {}).resume();
      if (socket && pipe === KeeperPipe.Life) this.watchdog.listen(socket);
    }
  }

  get pid(): number | undefined {
    return this.master.pid;
  }

  send(message: ToMaster, handle?: BareHandle): void {
    if (this.master.connected) this.master.send(message, handle as SendHandle, () => {});
  }

  /** Makes the workers drain, with or without a master. */
  retire(): void {
    this.pipe(KeeperPipe.Retire)?.destroy();
  }

  /** Makes the workers leave their ports and tunnels to a newer generation, with or without a master. */
  supersede(): void {
    this.pipe(KeeperPipe.Supersede)?.destroy();
    this.send({ type: "superseded" });
    const settings = this.masterState?.settings;
    const time = settings ? Math.max(settings.proxy.upgrade.deadline, HANDOVER_MS) + settings.drainTimeout : 0;
    this.deadline ??= setTimeout(() => this.end(), Math.min(time + FINAL_FLUSH_MS, LONGEST_TIMER_MS));
  }

  /** A superseded generation's time starts again, since its tunnels are still moving. */
  extendDeadline(): void {
    this.deadline?.refresh();
  }

  /** Ends every process now. */
  end(): void {
    this.send({ type: "halt" });
    this.pipe(KeeperPipe.Life)?.destroy();
    this.retire();
    // A frozen worker with no master would hold its end open, and the generation would never count as gone.
    this.pipe(KeeperPipe.Supersede)?.destroy();
    setTimeout(() => this.killMaster(), FINAL_FLUSH_MS).unref();
  }

  killMaster(): void {
    this.master.kill("SIGKILL");
  }

  private pipe(pipe: KeeperPipe): Socket | undefined {
    // A spawn that fails for want of descriptors leaves no `stdio` at all.
    return (this.master.stdio as unknown[] | undefined)?.[pipe] as Socket | undefined;
  }
}
