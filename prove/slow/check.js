// The tests that take too long for CI: installs from git and a tarball, and trial runs of the bench and the long checks.
import { buildTraffic, fromNpm } from "../../bench/harness/tools.js";
import { ensureNatsServer } from "../../scripts/nats-server.js";
import { runTap, Tally, testFiles } from "../../scripts/suites.js";

/** @type {import("../checks.js").Check} */
export const check = {
  async run() {
    await Promise.all([ensureNatsServer(), fromNpm(), buildTraffic("debug")]);
    const tally = new Tally();
    const failures = await runTap(tally, testFiles("test/slow"));
    const rows = [["Passed", "Failed", "Skipped"], [tally.passed, tally.failed, tally.skipped].map(String)];
    return {
      tables: [{ title: "Assertions.", rows }],
      versions: [],
      errors: failures.map((file) => `${file} failed`),
      data: tally,
    };
  },
};
