import assert from "node:assert/strict";
import fc from "fast-check";
import t from "tap";
import { DEFAULT_SETTINGS } from "#lib/config/router-settings";
import { readAnnouncement, readWithdrawal } from "#lib/registry/announcement";
import { Table } from "#lib/registry/table";
import { RouteTable } from "#lib/routing/route-table";
import { temporaryDirectory } from "../../testkit/files.js";
import { recordingLog } from "../processes/master/recording-log.js";

const KEYS = Array.from({ length: 240 }, (_, index) => `${index}.test`);
const PORTS = [1, 2, 3];

function describe(worker, key) {
  const route = worker.match(key, "/");
  const endpoints = route?.endpoints.map(({ spec }) => `${spec.port} ${spec.instanceId}`).sort();
  return { state: route?.state, balancing: route?.options.balancing, endpoints };
}

t.test("a worker that is sent the table while it changes ends with the same table as a running one", async () => {
  const step = fc.record({
    every: fc.integer({ min: 1, max: 3 }),
    port: fc.constantFrom(...PORTS),
    id: fc.constantFrom("x", "y", null, null, null),
    balancing: fc.constantFrom("least-connection", undefined),
  });
  const pauses = fc.array(fc.array(step, { minLength: 1, maxLength: 4 }), { minLength: 2, maxLength: 2 });
  const property = fc.asyncProperty(pauses, async (pauses) => {
    const [running, fresh] = [new RouteTable(), new RouteTable()];
    const workers = [running];
    const send = (batch) => workers.forEach((worker) => batch.forEach((change) => worker.apply(change)));
    const table = new Table({ ...DEFAULT_SETTINGS, stateDir: temporaryDirectory() }, recordingLog(), send);
    await table.load(false);
    const take = ({ every, port, id, balancing }) => {
      const message = { host: "10.0.0.1", port, uris: KEYS.filter((_, index) => index % every === 0) };
      if (id === null) return table.registry.unregister("bus", readWithdrawal(message, Infinity));
      const fields = { private_instance_id: id, options: { loadbalancing: balancing } };
      table.registry.register("bus", readAnnouncement({ ...message, ...fields }, Infinity), 0);
    };
    for (const port of PORTS) take({ every: 1, port, id: "first" });
    table.flush();

    workers.push(fresh);
    for (const batch of table.snapshot()) {
      for (const change of batch) fresh.apply(change);
      pauses.shift()?.forEach(take);
    }
    table.flush();
    assert.equal(pauses.length, 0);
    for (const key of KEYS) assert.deepEqual(describe(fresh, key), describe(running, key));
    await table.release();
  });
  await fc.assert(property, { seed: 1, numRuns: 12 });
});
