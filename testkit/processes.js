import { spawn } from "node:child_process";
import { readdirSync, readFileSync, readlinkSync } from "node:fs";
import { constants } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { ROOT } from "./files.js";
import { asksForAcme, CLOSED_DIRECTORY } from "./no-authority.js";
import { Changes, eventually } from "./waiting.js";

export const ROUTER2G = join(ROOT, "bin", "router2g");
const QUICK_START = `--require=${JSON.stringify(join(ROOT, "testkit", "quick-start.cjs"))}`;
/** The long checks measure the router as users run it. */
const IS_TEST = /(?:\.test|together)\.js$/.test(process.argv[1]);

const running = new Set();
process.prependListener("exit", () => {
  for (const program of running) program.killGroup();
});
// Each program has a process group of its own, which a signal to the test would otherwise miss.
for (const signal of ["SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGALRM"]) {
  process.once(signal, () => process.exit(128 + constants.signals[signal]));
}

/**
 * The test's environment, less what would configure the router or load the test runner into it. Extra authorities go
 * too: with any, Node spends a tenth of a second on certificates at every start.
 */
export function cleanEnvironment(extra = {}) {
  const inherited = Object.entries(process.env).filter(
    ([name]) => !/^(ROUTER2G_|_?TAP(JS)?(_|$)|NODE_(OPTIONS|V8_COVERAGE|EXTRA_CA_CERTS)$)/.test(name),
  );
  const quickly = IS_TEST && { NODE_OPTIONS: `${QUICK_START} ${extra.NODE_OPTIONS ?? ""}` };
  return { ...Object.fromEntries(inherited), ...extra, ...quickly };
}

/** A running program and what it has printed. Nothing that it starts outlives the test. */
export class Program {
  stdout = "";
  stderr = "";
  /** Every line of either stream that was a JSON object. */
  logs = [];
  /** `{ code, signal }` once it has exited. */
  result;
  /** `stdout` and `stderr` as readline interfaces, where they are piped. */
  lines = {};
  /** Whether it has exited and its output is complete. */
  isClosed = false;
  #changes = new Changes();

  /** `stdout` may be a file descriptor, and `stdin` a pipe. Without `keepsOutput`, output goes only to `lines`. */
  constructor(command, args, { env, cwd, stdin = "ignore", stdout = "pipe", keepsOutput = true } = {}) {
    const stdio = [stdin, stdout, "pipe"];
    // The variable would outrank the authority that a file names.
    if (asksForAcme(args, env) && !args.includes("--config"))
      env = { ROUTER2G_ACME_DIRECTORY: CLOSED_DIRECTORY, ...env };
    this.child = spawn(command, args, { env: cleanEnvironment(env), cwd, stdio, detached: true });
    this.pid = this.group = this.child.pid;
    running.add(this);
    for (const name of ["stdout", "stderr"].filter((name) => this.child[name])) {
      this.lines[name] = createInterface({ input: this.child[name] });
      if (keepsOutput) this.#record(name);
    }
    this.child.on("error", (error) => (this.stderr += `${error.message}\n`));
    this.child.on("exit", (code, signal) => {
      this.result = { code, signal };
      this.#changes.notify();
    });
    this.child.on("close", (code, signal) => {
      this.result ??= { code, signal };
      this.isClosed = true;
      this.#changes.notify();
    });
  }

  #record(name) {
    this.lines[name].on("line", (line) => {
      this[name] += `${line}\n`;
      if (line.startsWith("{") && line.endsWith("}")) {
        try {
          this.logs.push(JSON.parse(line));
        } catch {
          // Text that only looks like JSON stays in the stream's transcript.
        }
      }
      this.#changes.notify();
    });
  }

  #lastOutput() {
    return `\n${this.stdout.slice(-1500)}${this.stderr.slice(-1500)}`;
  }

  #waitFor(probe, what, timeout) {
    return this.#changes.until(
      () => {
        const found = probe();
        if (found === undefined && this.isClosed) {
          throw new Error(`exited with ${this.result.signal ?? this.result.code} before ${what}${this.#lastOutput()}`);
        }
        return found;
      },
      () => what + this.#lastOutput(),
      timeout,
    );
  }

  /**
   * The first log line, past or future, that fits `wanted`: a `msg`, an object of fields, or a predicate.
   * To ignore the past, pass `from: program.logs.length` as it was before the action.
   */
  waitForLog(wanted, { from = 0, timeout } = {}) {
    const fields = typeof wanted === "string" ? { msg: wanted } : wanted;
    const isPredicate = typeof wanted === "function";
    const fits = isPredicate ? wanted : (line) => Object.entries(fields).every(([key, value]) => line[key] === value);
    let next = from;
    const probe = () => {
      for (; next < this.logs.length; next++) if (fits(this.logs[next])) return this.logs[next];
    };
    return this.#waitFor(probe, `the log line ${isPredicate ? wanted : JSON.stringify(fields)}`, timeout);
  }

  /** The first match of `pattern` in the whole lines of either stream. */
  waitForOutput(pattern, { timeout } = {}) {
    const probe = () => pattern.exec(this.stdout) ?? pattern.exec(this.stderr) ?? undefined;
    return this.#waitFor(probe, `output like ${pattern}`, timeout);
  }

  /** Waits until it has exited and its output is complete. */
  async exited({ timeout } = {}) {
    await this.#waitFor(() => (this.isClosed ? true : undefined), "its exit", timeout);
    return { ...this.result, stdout: this.stdout, stderr: this.stderr };
  }

  signal(name) {
    this.child.kill(name);
  }

  killGroup() {
    if (!running.delete(this) || this.group === undefined) return;
    try {
      process.kill(-this.group, "SIGKILL");
    } catch (error) {
      if (error.code !== "ESRCH") throw error;
    }
  }

  /** Ends it at once, with all that it started. */
  async close() {
    this.killGroup();
    this.child.stdout?.resume();
    await this.exited();
  }
}

/** Starts `router2g ARGS` and leaves it running. */
export function spawnCommand(args, options) {
  return new Program(process.execPath, [ROUTER2G, ...args.map(String)], options);
}

/** Runs `router2g ARGS` to its end, and returns `{ code, signal, stdout, stderr }`. */
export async function runCommand(args, options) {
  const program = spawnCommand(args, options);
  try {
    return await program.exited();
  } finally {
    program.killGroup();
  }
}

function stateOf(task) {
  try {
    return /.*\) (\w) /s.exec(readFileSync(`/proc/${task}/stat`, "latin1"))[1];
  } catch {
    return "X";
  }
}

/** False for a zombie too. */
export const isAlive = (pid) => !/[ZX]/.test(stateOf(pid));

/** Returns once every thread has stopped. Until then one of them can still answer. */
export function freeze(pid) {
  process.kill(pid, "SIGSTOP");
  // A thread may end after it was listed.
  const hasStopped = (thread) => /[TZX]/.test(stateOf(`${pid}/task/${thread}`));
  return eventually(() => readdirSync(`/proc/${pid}/task`).every(hasStopped), `process ${pid} to freeze`);
}

/** The sockets that a process holds, each as `socket:[inode]`. */
export function openSockets(pid) {
  return readdirSync(`/proc/${pid}/fd`).flatMap((descriptor) => {
    try {
      const target = readlinkSync(`/proc/${pid}/fd/${descriptor}`);
      return target.startsWith("socket:") ? [target] : [];
    } catch {
      return [];
    }
  });
}
