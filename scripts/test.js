// `npm test` runs everything. `npm test -- FILE…` runs only those files, and takes tap's flags too.
import { ensureNatsServer } from "./nats-server.js";
import { say } from "./project.js";
import { setUp } from "./steps.js";
import { runCargoTests, runTap, Tally } from "./suites.js";

const args = process.argv.slice(2);
const hasAddon = setUp();
await ensureNatsServer().catch((error) => {
  say(error.message);
  process.exit(1);
});

const tally = new Tally();
await runTap(tally, args);
if (!hasAddon) say("there is no addon, so its own tests and those on the native transport were SKIPPED");
else if (args.length === 0) await runCargoTests(tally);
tally.finish();
