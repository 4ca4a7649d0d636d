import { spawn } from "node:child_process";
import { ROOT } from "./project.js";

const GRACE_MS = 5000;

const running = new Set();
for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) {
  process.once(signal, () => {
    for (const child of running) child.kill(signal);
    process.kill(process.pid, signal);
  });
}

/** Runs a program to its end. Resolves to `{ ok, output, seconds }`, with both streams in `output`. */
export function capture([command, ...args], { cwd = ROOT, env, limitMs, detached } = {}) {
  const startedAt = Date.now();
  const child = spawn(command, args, { cwd, env, detached, stdio: ["ignore", "pipe", "pipe"] });
  running.add(child);
  const streams = [child.stdout, child.stderr];
  let output = "";
  let trouble;
  for (const stream of streams) stream.setEncoding("utf8").on("data", (text) => (output += text));
  child.on("error", (error) => (trouble = error.message));

  function abandon() {
    child.kill("SIGKILL");
    // Something that it started may hold the pipes open.
    for (const stream of streams) stream.destroy();
  }
  function stop() {
    trouble = `stopped after ${limitMs / 1000} s`;
    child.kill("SIGTERM");
    timer = setTimeout(abandon, GRACE_MS);
  }
  let timer = limitMs && setTimeout(stop, limitMs);

  return new Promise((resolve) => {
    child.on("close", (status, signal) => {
      running.delete(child);
      clearTimeout(timer);
      if (status !== 0) trouble ??= `exited with ${signal ?? status}`;
      if (trouble) output += `\n${trouble}\n`;
      resolve({ ok: !trouble, output, seconds: Math.round((Date.now() - startedAt) / 1000) });
    });
  });
}

/** Takes the items in order, with at most `width` under way at a time. */
export async function inParallel(items, width, work) {
  const queue = items.values();
  const lane = async () => {
    for (const item of queue) await work(item);
  };
  await Promise.all(Array.from({ length: width }, lane));
}
