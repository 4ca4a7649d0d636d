import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { codeOf, OperatorError, messageOf } from "../../base/errors.js";
import { quote } from "../../config/wording.js";
import { describeExit } from "../../processes/ipc/children.js";
import { tell } from "../print.js";
import { pause } from "./announcer.js";

const GRACE = 10_000;

/**
 * The command that `register` runs. It has a process group of its own: Ctrl-C must not reach it before it has been
 * drained, and stopping it must reach the server behind a wrapper such as `npm start`.
 */
export class AppProcess {
  /** Null if it exited 0, and otherwise how it ended. */
  readonly ended: Promise<string | null>;
  /** Once the group has gone, its id may be given to another. */
  private readonly release: () => void;

  private constructor(
    child: ChildProcess,
    private readonly group: number,
  ) {
    this.ended = new Promise((resolve) => {
      child.on("exit", (code, signal) => resolve(code === 0 ? null : describeExit(code, signal)));
    });
    // If this process is killed, the pipe closes with nothing said, and the shell stops the app in its place.
    const guard = spawn("/bin/sh", ["-c", 'read word || kill -s TERM -- "-$0"', String(group)], {
      detached: true,
      stdio: ["pipe", "ignore", "ignore"],
    });
    guard.on("error", () => {}).stdin.on("error", () => {});
    const onExit = (): void => {
      this.signal("SIGKILL");
      guard.kill("SIGKILL");
    };
    process.on("exit", onExit);
    this.release = () => {
      process.off("exit", onExit);
      guard.kill("SIGKILL");
    };
  }

  static async start([program, ...args]: string[], port: number): Promise<AppProcess> {
    try {
      const child = spawn(program, args, {
        detached: true,
        stdio: "inherit",
        env: { ...process.env, PORT: `${port}` },
      });
      if (child.pid !== undefined) return new AppProcess(child, child.pid);
      throw (await once(child, "error"))[0];
    } catch (error) {
      const causes: Record<string, string> = { ENOENT: "there is no such program", EACCES: "it is not executable" };
      throw new OperatorError(
        `cannot run ${quote(program)}: ${causes[codeOf(error) ?? ""] ?? messageOf(error)}\n` +
          "Give the program and each of its arguments as separate words after --.",
      );
    }
  }

  /** Waits for the whole group, since a wrapper may exit while its server is still tidying up. */
  async stop(): Promise<void> {
    this.signal("SIGTERM");
    const deadline = performance.now() + GRACE;
    while (this.isRunning() && performance.now() < deadline) await pause(50);
    if (!this.isRunning()) return this.release();
    tell(`the app is still running ${GRACE / 1000} s after SIGTERM; killing it`);
    this.signal("SIGKILL");
    await this.ended;
    this.release();
  }

  /** A zombie takes signals too, and in a container there may be nobody to reap it. */
  private isRunning(): boolean {
    if (!this.signal(0)) return false;
    if (!existsSync("/proc/self/stat")) return true;
    const liveMember = new RegExp(`\\) [^ZX] \\d+ ${this.group} `);
    return readdirSync("/proc").some((pid) => {
      try {
        return /^\d+$/.test(pid) && liveMember.test(readFileSync(`/proc/${pid}/stat`, "latin1"));
      } catch {
        return false;
      }
    });
  }

  /** Whether anything was there to take it. */
  private signal(name: NodeJS.Signals | 0): boolean {
    try {
      return process.kill(-this.group, name);
    } catch {
      return false;
    }
  }
}
