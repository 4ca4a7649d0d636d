import type { Socket } from "node:net";
import { OperatorError, messageOf } from "../../base/errors.js";
import { Backoff } from "../ipc/children.js";
import type { FromMaster, MasterState, PeerMessage, Predecessor } from "../ipc/keeper-messages.js";
import { Generation } from "./generation.js";
import type { Release, Releases } from "./release.js";
import { type Caller, reply, Upgrade } from "./upgrade.js";
import type { LogLevel } from "../../base/output.js";

export interface GenerationsHost {
  releases: Releases;
  argv: string[];
  /** Called with the messages that `Generations` does not handle itself. */
  message(generation: Generation, message: FromMaster, connection?: Socket): void;
  ready(): void;
  /** No generation has ever been ready, and none will be. */
  cannotStart(failure: OperatorError): void;
  /** After `close`. */
  masterGone(): void;
  /** After `close`, when the last process has gone. */
  gone(): void;
  log(level: LogLevel, message: string, fields?: object): void;
}

/** The generations, and which of them is in charge: the first, one that replaces a dead master, or an upgrade's. */
export class Generations {
  readonly all = new Set<Generation>();
  /** What the next master starts from. */
  masterState: MasterState | null = null;
  private current: Generation | null = null;
  private release: Release;
  private upgrade: Upgrade | null = null;
  private readonly backoff = new Backoff();
  private replacement?: NodeJS.Timeout;
  private readonly pendingSignals = new Set<"reload" | "upgrade">();
  private hasServed = false;
  private isClosed = false;

  constructor(private readonly host: GenerationsHost) {
    this.release = host.releases.first;
  }

  get hasMaster(): boolean {
    return this.current?.masterAlive ?? false;
  }

  start(): void {
    try {
      this.current = this.fork(this.release);
    } catch (error) {
      // Node throws some failures to fork, ENOMEM among them, and reports others as events.
      const cause = `could not be started: ${messageOf(error)}`;
      if (this.hasServed) this.replaceMaster(0, { cause });
      else this.host.cannotStart(new OperatorError(`the master ${cause}\nCheck the free memory.`));
    }
  }

  /** Passes a signal's request to the master, or queues it until one is ready. */
  ask(what: "reload" | "upgrade"): void {
    this.pendingSignals.add(what);
    this.sendPendingSignals();
  }

  /** No generation will follow those that there are. */
  close(): void {
    if (this.isClosed) return;
    this.isClosed = true;
    clearTimeout(this.replacement);
    // Its workers have no port yet.
    if (this.upgrade?.step === "starting" || this.upgrade?.step === "yielding") this.upgrade.next.end();
    this.upgrade?.fail(new OperatorError("the router is stopping\nIts next start runs the code on disk."));
    this.upgrade = null;
  }

  /** What a master that has just said hello needs to know. */
  startFields(generation: Generation): {
    inheritance: MasterState | null;
    orphans: boolean;
    predecessor?: Predecessor;
  } {
    const orphans = [...this.all].some((other) => other.readyAt !== null);
    const predecessor = generation === this.upgrade?.next ? this.upgrade.predecessor : undefined;
    return { inheritance: this.masterState, orphans, predecessor };
  }

  saveState(generation: Generation, masterState: MasterState): void {
    generation.masterState = masterState;
    // Settings read by an upgrade's new master are kept only once it is ready.
    if (generation === this.current && !this.isUpgrading(generation)) this.masterState = masterState;
  }

  fail(generation: Generation, failure: OperatorError): void {
    if (!this.hasServed) return this.host.cannotStart(failure);
    if (this.isUpgrading(generation)) this.failUpgrade(failure);
    else if (generation === this.current && !this.isClosed) {
      this.host.log("error", "the master cannot run", { pid: generation.pid, cause: failure.message });
    }
    if (generation.readyAt !== null) return;
    // The current generation's workers may already hold connections, so kill only the master, and they drain.
    if (generation === this.current) generation.killMaster();
    else generation.end();
  }

  private fork(release: Release): Generation {
    const generation: Generation = new Generation(release, this.host.argv, {
      message: (message, connection) => this.onMessage(generation, message, connection),
      masterGone: (how) => this.onMasterGone(generation, how),
      workerHung: (pid, silence) =>
        this.host.log("error", "a worker has hung; replacing it", { pid, silent_ms: silence }),
      gone: () => {
        this.all.delete(generation);
        if (this.isClosed && this.all.size === 0) this.host.gone();
      },
    });
    this.all.add(generation);
    return generation;
  }

  private onMessage(from: Generation, message: FromMaster, connection?: Socket): void {
    const { upgrade } = this;
    switch (message.type) {
      case "remember":
        return this.saveState(from, message.inheritance);
      case "ready":
        return this.onReady(from, message.outcome);
      case "failed":
        return this.fail(from, new OperatorError(message.message, message.status));
      case "upgrade":
        return this.beginUpgrade(from, message.predecessor, { connection, wantsProgress: message.wantsProgress });
      case "progress":
        upgrade?.onProgress(from, message.progress);
        return this.host.message(from, message);
      case "take-over":
        if (from !== upgrade?.next) return;
        this.current = from;
        return upgrade.onTakeOver();
      case "yielded":
        if (from !== upgrade?.old) return;
        this.masterState = from.masterState;
        return upgrade.onYielded(message.letter);
      case "handed-over":
        if (from === upgrade?.old) upgrade.onHandedOver(message.outcome);
        return;
      case "letter":
        return this.deliver(from, message.letter);
      default:
        return this.host.message(from, message, connection);
    }
  }

  private deliver(from: Generation, peerMessage: PeerMessage | null): void {
    const { current } = this;
    const formers = [...this.all].filter((other) => other !== current && other.readyAt !== null);
    for (const to of from === current ? formers : [current])
      to?.send({ type: "letter", from: from.pid ?? 0, letter: peerMessage });
  }

  private onReady(generation: Generation, outcome?: object): void {
    if (this.isClosed || generation !== this.current) return;
    generation.readyAt = performance.now();
    this.release = generation.release;
    this.masterState = generation.masterState;
    for (const other of this.all) if (other !== generation) other.supersede();
    if (generation === this.upgrade?.next) this.upgrade.onReady(outcome);
    this.sendPendingSignals();
    if (this.hasServed) return;
    this.hasServed = true;
    this.host.ready();
  }

  private sendPendingSignals(): void {
    const { current } = this;
    if (this.isClosed || this.upgrade || !current?.masterAlive || current.readyAt === null) return;
    for (const type of this.pendingSignals) current.send({ type });
    this.pendingSignals.clear();
  }

  private onMasterGone(generation: Generation, how: string): void {
    if (this.isClosed) return this.host.masterGone();
    if (!this.hasServed) {
      return this.host.cannotStart(new OperatorError(`the master ${how} while starting\nCheck the installation.`));
    }
    const { upgrade } = this;
    if (this.isUpgrading(generation))
      this.failUpgrade(new OperatorError(`the new master ${how}\nCheck the installation.`));
    else if (generation === upgrade?.old && generation === this.current) {
      this.failUpgrade(new OperatorError(`the running master ${how}\nUpgrade again when it has been replaced.`));
    } else if (generation === upgrade?.old) upgrade.onOldMasterGone();
    if (generation !== this.current) return this.deliver(generation, null);

    // Only the workers of a generation that became ready are worth keeping until the next one is.
    if (generation.readyAt === null) this.drainAndEnd(generation);
    const servedMs = generation.readyAt === null ? 0 : performance.now() - generation.readyAt;
    this.replaceMaster(servedMs, { pid: generation.pid, cause: how });
  }

  private drainAndEnd(generation: Generation): void {
    generation.retire();
    setTimeout(() => generation.end(), this.masterState?.settings.drainTimeout);
  }

  private replaceMaster(servedMs: number, death: { pid?: number; cause: string }): void {
    const pause = this.backoff.next(servedMs);
    this.host.log("error", "the master died", { ...death, replace_in_ms: pause });
    this.replacement = setTimeout(() => this.start(), pause);
  }

  private beginUpgrade(old: Generation, predecessor: Predecessor, caller: Caller): void {
    try {
      if (this.isClosed) throw new OperatorError("the router is stopping\nIts next start runs the code on disk.");
      if (this.upgrade || old !== this.current)
        throw new OperatorError("another upgrade is under way\nWait for it to end.");
      const next = this.fork(this.host.releases.onDisk());
      this.upgrade = new Upgrade(old, next, predecessor, caller, {
        overdue: (seconds) =>
          this.fail(next, new OperatorError(`the new master made no progress for ${seconds} s\nSee the log.`)),
        done: (outcome) => {
          this.upgrade = null;
          this.current?.send({ type: "upgraded", outcome });
          this.sendPendingSignals();
        },
      });
    } catch (error) {
      const cause =
        error instanceof OperatorError
          ? error.message
          : `cannot start the new code: ${messageOf(error)}\nCheck the installation.`;
      old.send({ type: "upgrade-failed", cause });
      reply(caller.connection, { error: cause, status: 1 });
    }
  }

  /** Whether it is the new generation of an upgrade, and not yet ready. */
  private isUpgrading(generation: Generation): boolean {
    return generation === this.upgrade?.next && generation.readyAt === null;
  }

  private failUpgrade({ message, status }: OperatorError): void {
    const { upgrade } = this;
    if (!upgrade) return;
    const { old, next, step } = upgrade;
    this.upgrade = null;
    if (step === "starting") next.end();
    const state = step === "starting" ? "the old code goes on serving" : "the old workers serve until a master is back";
    upgrade.fail(new OperatorError(`the upgrade failed, and ${state}: ${message}`, status));
    if (step === "starting" && old.masterAlive) old.send({ type: "upgrade-failed", cause: message });
    else this.host.log("error", "the upgrade failed", { cause: message });
    this.sendPendingSignals();
  }
}
