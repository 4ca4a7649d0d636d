import { releaseSpareMemory } from "../processes/ipc/spare-memory.js";
import { runMaster } from "../processes/master/master.js";
import { readSettings } from "./read-settings.js";

releaseSpareMemory();
runMaster((running) => readSettings("start", process.argv.slice(2), running !== null));
