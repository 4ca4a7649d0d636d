import { setUp } from "./steps.js";

const hasAddon = setUp();
if (!hasAddon && process.argv.includes("--require-addon")) process.exitCode = 1;
