import { type ChildProcess, fork } from "node:child_process";
import { OperatorError, messageOf } from "../base/errors.js";
import { within } from "../base/waiting.js";
import type { Settings } from "../config/router-settings.js";
import { describeExit } from "../processes/ipc/children.js";
import { ControlClient, NotRunning } from "../processes/ipc/control-client.js";
import type { PortsAction, PortsReport } from "../processes/ipc/control-messages.js";
import { removePidFile, writePidFile } from "../processes/keeper/pid-file.js";

/** From a keeper's closing its control socket to its exit. */
const EXIT_MS = 3000;

/** What a keeper tells the agent that forked it. */
export type FromKeeper = { type: "ready" } | { type: "failed"; message: string };

export interface RouterProgram {
  /** A module that runs a keeper with no port bound. */
  entry: URL;
  argv: string[];
}

/**
 * This node's router2g. It is a process of its own, which goes on serving if the agent dies, and it is steered through
 * its control socket, so that the next agent can take it over.
 */
export class LocalRouter {
  /**
   * Called when a router that this agent started exits without the agent stopping it. `isClean` means exit status 0.
   */
  onExit: (isClean: boolean) => void = () => {};
  private readonly control: ControlClient;
  private child: ChildProcess | null = null;
  private childGone: Promise<unknown> = Promise.resolve();
  private pid: number | null = null;
  private isStopping = false;

  constructor(
    private readonly settings: Settings,
    private readonly program: RouterProgram,
  ) {
    this.control = new ControlClient(settings.stateDir);
  }

  /** Null if it is not running. */
  async look(): Promise<PortsReport | null> {
    try {
      return await this.ports("look");
    } catch (error) {
      if (!(error instanceof NotRunning)) throw error;
      if (!(await within(EXIT_MS, this.childGone)))
        throw new OperatorError("router2g runs, but its control socket is gone");
      this.dropPidFile();
      this.pid = null;
      return null;
    }
  }

  async ports(action: PortsAction): Promise<PortsReport> {
    // The legacy stack may use the same file, and its commands must never find this router's pid there.
    if (action !== "look" && action !== "stand-by") this.dropPidFile();
    const report = await this.control.call("ports", { action });
    this.pid = report.keeper;
    return report;
  }

  /** Starts it with no port bound, unless it is running. */
  async ensureRunning(): Promise<void> {
    if (await this.look()) return;
    const child = fork(this.program.entry, this.program.argv, { execArgv: [], stdio: ["ignore", 1, 2, "ipc"] });
    this.child = child;
    this.childGone = new Promise((resolve) => child.on("close", resolve));
    await new Promise<void>((resolve, reject) => {
      let isReady = false;
      let failure: string | null = null;
      const fail = (cause: string): void => reject(new OperatorError(`router2g cannot start: ${cause.split("\n")[0]}`));
      child.on("message", (message: FromKeeper) => {
        if (message.type === "failed") return void (failure = message.message);
        isReady = true;
        resolve();
      });
      child.on("error", (error) => fail(messageOf(error)));
      child.on("close", (code, signal) => {
        if (this.child === child) this.child = null;
        if (!isReady) fail(failure ?? `it ${describeExit(code, signal)}`);
        else if (!this.isStopping) this.onExit(code === 0);
      });
    });
  }

  writePidFile(): void {
    if (this.settings.pidFile !== null && this.pid !== null) writePidFile(this.settings.pidFile, this.pid);
  }

  /** Drains it, and returns when it has gone. Not by a signal, which would be its second after a Ctrl-C. */
  async stop(): Promise<void> {
    this.isStopping = true;
    try {
      await this.control.stop();
    } catch (error) {
      // One that is starting, or has no master, can be told in no other way.
      if (this.child || !(error instanceof NotRunning)) this.signal("SIGTERM");
    }
    await this.childGone;
    this.pid = null;
    this.isStopping = false;
  }

  /** Returns once it has let go of everything, whatever state it is in. */
  async kill(): Promise<void> {
    this.isStopping = true;
    this.signal("SIGKILL");
    this.dropPidFile();
    await this.childGone;
    this.pid = null;
    this.isStopping = false;
  }

  signal(name: NodeJS.Signals): void {
    try {
      const pid = this.child?.pid ?? this.pid;
      if (pid !== null) process.kill(pid, name);
    } catch {
      // It has gone.
    }
  }

  private dropPidFile(): void {
    if (this.settings.pidFile !== null && this.pid !== null) removePidFile(this.settings.pidFile, this.pid);
  }
}
