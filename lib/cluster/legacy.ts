import { spawn } from "node:child_process";
import { closeSync, fstatSync, openSync } from "node:fs";
import { OperatorError, messageOf } from "../base/errors.js";
import { formatDuration } from "../config/units.js";
import { describeExit } from "../processes/ipc/children.js";

/** Shell commands, from the agent's own flags and from nowhere else. */
export interface LegacyCommands {
  start: string;
  stop: string;
  prepare?: string;
}

/** Runs the commands that start and stop the legacy stack. */
export class LegacyRunner {
  constructor(
    private readonly commands: LegacyCommands,
    private readonly timeout: number,
    private readonly logFile: string,
  ) {}

  has(name: keyof LegacyCommands): boolean {
    return this.commands[name] !== undefined;
  }

  /**
   * Throws `OperatorError` unless the command exits 0 in time; `signal` ends it sooner. Its output goes to a file, and it has a
   * session of its own, so that a daemon that it leaves behind neither holds up the agent nor dies with it.
   */
  async run(name: keyof LegacyCommands, signal?: AbortSignal): Promise<void> {
    const command = this.commands[name];
    if (command === undefined) return;
    const output = this.openLog();
    const from = output === null ? 0 : fstatSync(output).size;
    const trouble = await this.execute(command, output, signal).catch(
      (error: unknown) => `could not be run: ${messageOf(error)}`,
    );
    const hasOutput = output !== null && fstatSync(output).size > from;
    if (output !== null) closeSync(output);
    if (trouble === null) return;
    // The message goes on the bus, which every app can read, and the output may hold a secret.
    throw new OperatorError(`--legacy-${name} ${trouble}${hasOutput ? ` (see ${this.logFile} on that node)` : ""}`);
  }

  /** A full disk must not keep the legacy stack from starting. */
  private openLog(): number | null {
    try {
      return openSync(this.logFile, "a", 0o600);
    } catch {
      return null;
    }
  }

  private execute(command: string, output: number | null, signal?: AbortSignal): Promise<string | null> {
    return new Promise((resolve, reject) => {
      const child = spawn(command, {
        shell: true,
        detached: true,
        stdio: ["ignore", output ?? "ignore", output ?? "ignore"],
      });
      const end = (trouble: string | null): void => {
        clearTimeout(timer);
        signal?.removeEventListener("abort", onAbort);
        resolve(trouble);
      };
      const kill = (trouble: string): void => {
        try {
          if (child.pid !== undefined) process.kill(-child.pid, "SIGKILL");
        } catch {
          // It has just ended, or runs as another user. Either way it is waited for no longer.
        }
        end(trouble);
      };
      const onAbort = (): void => kill("did not return");
      const timer = setTimeout(kill, this.timeout, `did not return within ${formatDuration(this.timeout)}`);
      signal?.addEventListener("abort", onAbort);
      child.on("exit", (code, killedBy) => end(code === 0 ? null : describeExit(code, killedBy)));
      child.on("error", (error) => {
        reject(error);
        end(null);
      });
    });
  }
}
