import { runBundle } from "../base/bundles.js";
import { plainCommand } from "./plain-commands.js";
import { exitWith, guardOutput } from "./print.js";

/**
 * Under `start` and `demo` this process is the keeper, which is never replaced and so loads no library. The master
 * parses their flags.
 */
export async function launch(argv: string[]): Promise<void> {
  const command = argv.some((word) => /^(?:-h|--help|--version)$/.test(word)) ? undefined : commandOf(argv);
  if (command === "start") {
    const { runKeeper } = await import("../processes/keeper/keeper.js");
    return runKeeper({ masterEntry: new URL("master-process.js", import.meta.url), argv });
  }
  if (command === "demo") return (await import("./demo.js")).runDemo(argv).catch(exitWith);
  const run = plainCommand(argv, process.env);
  if (!run) return runBundle("commands");
  guardOutput();
  return run().catch(exitWith);
}

/** Flags may come before the command, and each flag of `start` takes a value unless it starts with `--no-`. */
function commandOf(argv: string[]): string | undefined {
  if (argv[0] === "--get-yargs-completions") return undefined;
  let at = 0;
  while (argv[at]?.startsWith("--")) at += /^--no-|=/.test(argv[at]) ? 1 : 2;
  return argv[at];
}
