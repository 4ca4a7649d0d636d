import { deepStrictEqual } from "node:assert";
import { DEFAULT_SETTINGS } from "#lib/config/router-settings";
import { Table } from "#lib/registry/table";
import { readAnnouncement, readWithdrawal } from "#lib/registry/announcement";
import { RouteTable } from "#lib/routing/route-table";
import { recordingLog } from "../processes/master/recording-log.js";

const message = (uri, fields) => ({ host: "10.0.0.1", port: 80, uris: [uri], ...fields });

function answerOf(worker, target) {
  const route = worker.match("app.test", target);
  if (route === null) return 404;
  if (route.options.hasPolicy) return 403;
  return route.endpoints.length === 0 ? 503 : route.key;
}

/** A master's table, with a worker's copy of it. */
export function makeMaster(stateDir, settings, keeper) {
  const log = recordingLog();
  const all = { ...DEFAULT_SETTINGS, nats: ["nats://bus.test"], stateDir, ...settings };
  let running = null;
  const table = new Table(all, log, (batch) => batch.forEach((change) => running?.apply(change)), keeper);
  const { registry } = table;

  function newWorker() {
    const worker = new RouteTable();
    for (const change of [...table.snapshot()].flat()) worker.apply(change);
    return worker;
  }

  for (const step of ["load", "follow"]) {
    const run = table[step].bind(table);
    table[step] = (resume) => run(resume).then(() => (running = newWorker()));
  }
  return {
    table,
    registry,
    log,
    register: (uri, fields, source = "bus") =>
      registry.register(source, readAnnouncement(message(uri, fields), 1), performance.now()),
    unregister: (uri, fields, source = "bus") => registry.unregister(source, readWithdrawal(message(uri, fields), 1)),
    /** The route that serves this target of app.test, or the status. A running worker and a new one must agree. */
    answer: (target) => {
      const answer = answerOf(newWorker(), target);
      deepStrictEqual(answerOf(running, target), answer);
      return answer;
    },
  };
}

export async function startMaster(stateDir, settings, resume = false, keeper) {
  const master = makeMaster(stateDir, settings, keeper);
  await master.table.load(resume);
  return master;
}
