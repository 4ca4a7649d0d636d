// Loaded ahead of a master's or a worker's own code. A running keeper of an earlier release looks for it at this path.
import type { Crash } from "../processes/ipc/children.js";

const LONGEST_CAUSE = 500;

// Only the keeper acts on signals, but a terminal or a service manager sends them to every process. Node also opens its
// debugger on an unhandled SIGUSR1.
for (const signal of ["SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2"]) process.on(signal, () => {});

// Tell the parent why, even if the exception came while the modules were loading.
process.on("uncaughtExceptionMonitor", (error) => {
  const crash: Crash = { type: "crashed", cause: String(error).split("\n")[0].slice(0, LONGEST_CAUSE) };
  if (process.connected) process.send?.(crash, undefined, {}, () => {});
});
