// Loaded ahead of a master's or a worker's own code. A running keeper of an earlier release looks for it at this path.
import type { Crash } from "../processes/ipc/children.js";

const LONGEST_CAUSE = 500;

// Signals are the keeper's business, but a terminal or a service manager sends them to every process, and Node opens
// its debugger on a SIGUSR1 that nobody handles.
for (const signal of ["SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2"]) process.on(signal, () => {});

// Code that does not even load can say why in no other way.
process.on("uncaughtExceptionMonitor", (error) => {
  const crash: Crash = { type: "crashed", cause: String(error).split("\n")[0].slice(0, LONGEST_CAUSE) };
  if (process.connected) process.send?.(crash, undefined, {}, () => {});
});
