import { loadSettings } from "../config/load.js";
import { runMaster } from "../master/master.js";
import { parseStartFlags } from "./parser.js";
import { warn } from "./print.js";

runMaster(() => {
  const { settings, warnings } = loadSettings(parseStartFlags(process.argv.slice(2), "start"), process.env);
  warnings.forEach(warn);
  return settings;
});
