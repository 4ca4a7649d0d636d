import { runMaster } from "../processes/master/master.js";
import { readSettings } from "./read-settings.js";

runMaster((running) => readSettings("start", process.argv.slice(2), running !== null));
