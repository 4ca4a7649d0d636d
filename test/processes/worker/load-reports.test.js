import t from "tap";
import { RouteTable } from "#lib/routing/route-table";
import { clock } from "#lib/base/clock";
import { applyLoads, LoadReports } from "#lib/processes/worker/load-reports";

function workerTable() {
  const table = new RouteTable();
  table.apply({ op: "put", routes: ["a.test"], endpoint: { host: "127.0.0.1", port: 1 } });
  return { table, endpoint: table.match("a.test", "/").endpoints[0] };
}

t.test("towards a limit, another worker counts only long waits, and hears at once of their end", async (t) => {
  const [here, there] = [workerTable(), workerTable()];
  const report = () => applyLoads(there.table, loads.changes());
  const loads = new LoadReports(report);
  const [quick, long] = [0, 1000].map((age) => ({ endpoint: here.endpoint, startedAt: clock.now - age }));
  [quick, long].forEach((wait) => loads.begin(wait));
  report();
  t.has(there.endpoint.backend, { waitingLongElsewhere: 1, waitingElsewhere: 0 });
  t.strictSame(loads.changes(), []);
  loads.end(long);
  await new Promise(process.nextTick);
  t.equal(there.endpoint.backend.waitingLongElsewhere, 0);
});
