// The keeper that an agent forks. Its arguments are the agent's own path, and then those of `start`.
import type { FromKeeper } from "../cluster/local-router.js";
import { runKeeper } from "../processes/keeper/keeper.js";

/** With a callback, an agent that has died is no error. */
function tellAgent(message: FromKeeper): void {
  if (process.connected) process.send?.(message, undefined, {}, () => {});
}

runKeeper({
  masterEntry: new URL("master-process.js", import.meta.url),
  program: process.argv[2],
  argv: process.argv.slice(3),
  underAgent: true,
  onReady: () => tellAgent({ type: "ready" }),
  onStopping: (failure) => failure && tellAgent({ type: "failed", message: failure.message }),
});
