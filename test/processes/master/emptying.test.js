import t from "tap";
import { onProgress } from "#lib/base/progress";
import { reportEmptying } from "#lib/processes/master/workers/emptying";

t.test("only a count below every earlier one is progress", async (t) => {
  const heard = [];
  t.teardown(onProgress(({ step, done, total }) => step.startsWith("emptying") && heard.push([step, done, total])));
  function run(step, counts, isStopped) {
    const workers = { serving: [{ tunnels: 6 }, { tunnels: 4 }], reportListeners: [] };
    const stop = reportEmptying(workers, step, "tunnels");
    if (isStopped) stop();
    for (const count of counts) {
      workers.serving[0].tunnels = count;
      workers.reportListeners[0]();
    }
  }
  run("emptying", [6, 9, 7, 2]);
  run("emptying, stopped", [0], true);
  t.strictSame(heard, [["emptying", 4, 10]]);
});
