import { join } from "node:path";
import { ROOT } from "./files.js";

/** Adds what makes a start cheaper, but only under a test: the long checks measure the router as users run it. */
export function withQuickStart(env = {}) {
  if (!process.argv[1]?.endsWith(".test.js")) return env;
  const preload = JSON.stringify(join(ROOT, "testkit", "late-optimizer.cjs"));
  return { ...env, NODE_OPTIONS: `--require=${preload} ${env.NODE_OPTIONS ?? ""}` };
}
