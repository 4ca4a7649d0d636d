import { spawn } from "node:child_process";
import { once } from "node:events";
import { messageOf } from "../../base/errors.js";
import { within } from "../../base/waiting.js";
import { AcmeError } from "./error.js";

/** `set` also waits for the zone's servers to have the record. */
const TIME_LIMITS_MS = { set: 600_000, clear: 60_000 };
const LONGEST_STDERR = 1000;
/** Something that the hook left running may hold its standard error open. */
const LAST_OUTPUT_MS = 200;

export interface TxtRecord {
  name: string;
  value: string;
}

/** Runs `COMMAND set|clear NAME VALUE`. The shell reads only the operator's command, and the rest are its arguments. */
export async function runDnsHook(
  command: string,
  action: "set" | "clear",
  { name, value }: TxtRecord,
  { signal, timeoutMs = TIME_LIMITS_MS[action] }: { signal?: AbortSignal; timeoutMs?: number } = {},
): Promise<void> {
  signal?.throwIfAborted();
  const child = spawn("/bin/sh", ["-c", `${command.trim()} "$@"`, "acme.dns_hook", action, name, value], {
    stdio: ["ignore", "ignore", "pipe"],
    // The router's own variables may hold its secrets.
    env: Object.fromEntries(Object.entries(process.env).filter(([key]) => !key.startsWith("ROUTER2G_"))),
    // A process group of its own, so that what it started ends with it.
    detached: true,
  });
  let stderr = "";
  child.stderr?.setEncoding("utf8").on("data", (text: string) => (stderr = (stderr + text).slice(-LONGEST_STDERR)));
  const closed = new Promise((resolve) => child.on("close", resolve));

  const kill = (): void => {
    try {
      if (child.pid) process.kill(-child.pid, "SIGKILL");
    } catch {
      // It has just ended.
    }
  };
  signal?.addEventListener("abort", kill);
  process.on("exit", kill);
  let fault: string | null = null;
  try {
    if (!(await within(timeoutMs, once(child, "exit")))) {
      kill();
      fault = `did not end in ${timeoutMs / 1000} s`;
    } else if (child.exitCode !== 0) {
      fault = child.signalCode ? `was killed by ${child.signalCode}` : `exited with status ${child.exitCode}`;
    }
  } catch (error) {
    fault = `could not be started: ${messageOf(error)}`;
  }
  signal?.removeEventListener("abort", kill);
  process.off("exit", kill);
  await within(LAST_OUTPUT_MS, closed);
  child.stderr?.destroy();
  signal?.throwIfAborted();
  if (fault) throw new AcmeError("local", `\`acme.dns_hook ${action} ${name}\` ${fault}${stderr && `: ${stderr}`}`);
}
