import { runCommand } from "./commands.js";
import { exitWith } from "./print.js";

runCommand(process.argv.slice(2)).catch(exitWith);
