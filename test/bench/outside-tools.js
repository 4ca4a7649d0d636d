// What the tests of battle and slam share.
import { execFile } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { Testbed } from "../../bench/harness/testbed.js";
import { BENCH, fromNpm } from "../../bench/harness/tools.js";
import { Stage } from "../../bench/tools/stage.js";

/** Runs a scenario at its tiny size, checks that it left nothing running, and returns its JSON. */
export async function runTiny(t, scenario, flags = []) {
  const out = t.testdir();
  const mark = randomUUID();
  const args = [join(BENCH, "run.js"), scenario, "--tiny", "--out", out, ...flags];
  await promisify(execFile)(process.execPath, args, { env: { ...process.env, TEST_MARK: mark } });
  t.same(processesWith(mark), [], "nothing is left running");
  return JSON.parse(readFileSync(join(out, `${scenario}.json`), "utf8"));
}

function processesWith(mark) {
  return readdirSync("/proc").filter((pid) => {
    try {
      return /^\d+$/.test(pid) && readFileSync(`/proc/${pid}/environ`, "latin1").includes(mark);
    } catch {
      return false;
    }
  });
}

/** Gives `measure` a stage on which `server` stands where the proxy would. */
export async function withFaultyProxy(app, server, measure) {
  await fromNpm();
  await once(server.listen(0, "127.0.0.1"), "listening");
  const onTestbed = async (testbed) => {
    const stage = await Stage.start(testbed, "direct", app, 10);
    Object.assign(stage.proxy.site, { addresses: [`127.0.0.1:${server.address().port}`], host: "app.bench.test" });
    return measure(stage);
  };
  return Testbed.use(onTestbed, { backends: 0 }).finally(() => server.close());
}
