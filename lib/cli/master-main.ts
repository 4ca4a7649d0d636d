import { releaseMemoryWhenQuiet } from "../processes/ipc/release-memory.js";
import { lowerOtherThreads } from "../processes/ipc/thread-priority.js";
import { runMaster } from "../processes/master/master.js";
import { readSettings } from "./read-settings.js";

lowerOtherThreads();
releaseMemoryWhenQuiet();
runMaster((running) => readSettings("start", process.argv.slice(2), running !== null));
