import type { Socket } from "node:net";
import type { OperatorError } from "../../base/errors.js";
import type { Progress } from "../../base/progress.js";
import { type ControlReply, progressNotice } from "../ipc/control-messages.js";
import type { PeerMessage, Predecessor } from "../ipc/keeper-messages.js";
import type { Generation } from "./generation.js";

/**
 * How long a step may go with no progress: until the new master asks to take over, until it is ready, and until the
 * tunnels have been offered.
 */
const STEP_MS = 60_000;
/** An old master that is told to yield, and makes no progress for this long, is frozen. */
const YIELD_MS = 15_000;
/** The `upgrade` command times out on silence, so it is sent a space this often. */
const KEEPALIVE_MS = 5000;

export interface UpgradeEvents {
  /** The new master has made no progress for that long. */
  overdue(seconds: number): void;
  done(outcome: object): void;
}

/** The connection of a command that waits for the keeper. */
export interface Caller {
  connection?: Socket;
  wantsProgress?: boolean;
}

export function tellProgress({ connection, wantsProgress }: Caller, progress: Progress): void {
  connection?.write(progressNotice(progress, wantsProgress));
}

export function reply(connection: Socket | undefined, message: ControlReply): void {
  connection?.on("error", () => {}).end(`${JSON.stringify(message)}\n`, () => connection.destroy());
}

/** One upgrade, as the keeper sees it. Until the old master is told to yield, it can be given up with nothing changed. */
export class Upgrade {
  step: "starting" | "yielding" | "taking over" | "handing over" = "starting";
  private outcome: object = {};
  private timer?: NodeJS.Timeout;
  private restartTimer = (): void => {};
  private readonly keepalive: NodeJS.Timeout;

  constructor(
    readonly old: Generation,
    readonly next: Generation,
    readonly predecessor: Predecessor,
    private readonly caller: Caller,
    private readonly events: UpgradeEvents,
  ) {
    const connection = caller.connection?.on("error", () => {});
    this.keepalive = setInterval(() => connection?.write(" "), KEEPALIVE_MS);
    this.enter("starting", STEP_MS, () => events.overdue(STEP_MS / 1000));
  }

  /** Only the master that the present step waits for can extend it. */
  onProgress(from: Generation, progress: Progress): void {
    const isTurnOfOld = this.step === "yielding" || this.step === "handing over";
    if (from !== (isTurnOfOld ? this.old : this.next)) return;
    this.restartTimer();
    if (this.step === "starting") this.old.send({ type: "progress", progress });
    if (this.step === "handing over") this.old.extendDeadline();
    tellProgress(this.caller, progress);
  }

  onTakeOver(): void {
    this.enter("yielding", YIELD_MS, () => this.old.killMaster());
    this.old.send({ type: "yield" });
  }

  onYielded(peerMessage: PeerMessage | null): void {
    if (this.step !== "yielding") return;
    this.enter("taking over", STEP_MS, () => this.events.overdue(STEP_MS / 1000));
    this.next.send({ type: "bequest", letter: peerMessage });
  }

  onReady(outcome: object = {}): void {
    this.outcome = outcome;
    this.enter("handing over", this.old.masterAlive ? STEP_MS : 0, () => this.onHandedOver({}));
  }

  onHandedOver(counts: object): void {
    if (this.step !== "handing over") return;
    const outcome = { ...this.outcome, ...counts };
    this.events.done(outcome);
    this.answer({ result: outcome });
  }

  onOldMasterGone(): void {
    this.onYielded(null);
    this.onHandedOver({});
  }

  fail({ message, status }: OperatorError): void {
    this.answer({ error: message, status });
  }

  private enter(step: Upgrade["step"], ms: number, whenOverdue: () => void): void {
    this.step = step;
    this.restartTimer = () => {
      clearTimeout(this.timer);
      this.timer = setTimeout(whenOverdue, ms);
    };
    this.restartTimer();
  }

  private answer(message: ControlReply): void {
    clearTimeout(this.timer);
    clearInterval(this.keepalive);
    reply(this.caller.connection, message);
  }
}
