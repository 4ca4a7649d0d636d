import { runKeeper } from "../processes/keeper/keeper.js";
import { exitWith } from "./print.js";

/**
 * Under `start` and `demo` this process is the keeper, which is never replaced and so loads no library. The master
 * parses their flags.
 */
export async function launch(argv: string[]): Promise<void> {
  const command = argv.some((word) => /^(?:-h|--help|--version)$/.test(word)) ? undefined : commandOf(argv);
  if (command === "start") return runKeeper({ masterEntry: new URL("master-process.js", import.meta.url), argv });
  if (command === "demo") return (await import("./demo.js")).runDemo(argv).catch(exitWith);
  return (await import("./commands.js")).runCommand(argv).catch(exitWith);
}

/** Flags may come before the command, and each flag of `start` takes a value unless it starts with `--no-`. */
function commandOf(argv: string[]): string | undefined {
  if (argv[0] === "--get-yargs-completions") return undefined;
  let at = 0;
  while (argv[at]?.startsWith("--")) at += /^--no-|=/.test(argv[at]) ? 1 : 2;
  return argv[at];
}
