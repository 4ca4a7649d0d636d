import t from "tap";
import { DEFAULT_SETTINGS } from "#lib/config/router-settings";
import { Drains } from "#lib/processes/master/draining/drains";
import { RouteRecord } from "#lib/registry/route";
import { Table } from "#lib/registry/table";
import { readAnnouncement } from "#lib/registry/announcement";
import { RouteTable } from "#lib/routing/route-table";
import { temporaryDirectory } from "../../../testkit/files.js";
import { recordingLog } from "./recording-log.js";

async function open(publish = () => {}) {
  const settings = { ...DEFAULT_SETTINGS, stateDir: temporaryDirectory(), emptyRouteTime: 3_600_000 };
  const table = new Table(settings, recordingLog(), publish);
  await table.load(false);
  const register = (uris, port, fields) =>
    table.registry.register("bus", readAnnouncement({ host: "10.0.0.1", port, uris, ...fields }, 9), 0);
  return { table, settings, register };
}

t.test("a change that a new master hears before it has read its inheritance loses no mark", async (t) => {
  const { table, settings, register } = await open();
  const marks = [["a.test", "10.0.0.1:1", null]];
  const masterState = { drains: { marks, closings: [] } };
  const workers = { reportListeners: [], initialMessages: [] };
  const drains = new Drains({ table, workers, masterState, settings: () => settings, saveState: async () => {} });
  register(["a.test"], 1);
  // It writes out whatever was waiting to be remembered.
  drains.stop();
  t.same(masterState.drains.marks, marks);
});

t.test(
  "after any changes, old and new workers have all endpoints but the drained, and their routes' options",
  async (t) => {
    const running = new RouteTable();
    const { table, register } = await open((batch) => batch.forEach((change) => running.apply(change)));
    const URIS = ["a.test", "b.test"];
    let seed = 7;
    const pick = (choices) => choices[(seed = (seed * 48_271) % 2_147_483_647) % choices.length];
    const viewOf = (routes, uri) => {
      const route = routes.match(uri, "/");
      return route && [route.endpoints.map(({ backend }) => backend.address).sort(), route.options.balancing];
    };
    const wrong = [];
    register(URIS, 1);
    for (let step = 0; step < 3000; step++) {
      const [routes, port] = [pick([URIS, [URIS[0]], [URIS[1]]]), pick([1, 2])];
      const address = `10.0.0.1:${port}`;
      const options = { loadbalancing: pick(["round-robin", "least-connection", undefined]) };
      pick([
        () => register(routes, port, { options, private_instance_id: pick(["x", "x", "y"]), app: pick(["p", "q"]) }),
        () => table.registry.unregister("bus", { routes, address }),
        () => table.drained.hold(routes[0], address),
        () => table.drained.release(routes[0], address),
      ])();
      const fresh = new RouteTable();
      for (const batch of table.snapshot()) for (const change of batch) fresh.apply(change);
      for (const uri of URIS) {
        const route = table.registry.routes.get(uri);
        const addresses = Array.from(route?.endpoints() ?? [], ({ registration }) => registration.address);
        const served = addresses.filter((it) => !table.drained.has(uri, it)).sort();
        const wanted = JSON.stringify([served, served.length > 0 ? route.options.balancing : undefined]);
        if ([running, fresh].some((routes) => JSON.stringify(viewOf(routes, uri)) !== wanted))
          wrong.push({ step, uri });
      }
    }
    t.same(wrong.slice(0, 3), []);
  },
);

t.test("with an endpoint drained, a change goes through neither the route nor the marks", async (t) => {
  const { table, settings, register } = await open();
  const masterState = {};
  const workers = { reportListeners: [], initialMessages: [] };
  const drains = new Drains({ table, workers, masterState, settings: () => settings, saveState: async () => {} });
  for (const port of [1, 2, 3]) register(["a.test"], port);
  table.drained.hold("a.test", "10.0.0.1:1");
  drains.start();
  drains.stop();

  const passes = [];
  const { marks } = masterState.drains;
  const { bindings } = RouteRecord.prototype;
  t.teardown(() => Object.assign(RouteRecord.prototype, { bindings }));
  RouteRecord.prototype.bindings = function () {
    return passes.push("route") && bindings.call(this);
  };
  Object.defineProperty(masterState.drains, "marks", { get: () => passes.push("marks") && marks });
  table.registry.unregister("bus", { routes: ["a.test"], address: "10.0.0.1:2" });
  t.same(passes, []);
});

t.test("a mark that an earlier release made on an escaped path still holds", async (t) => {
  const { table, settings, register } = await open();
  register(["a.test/%7eann"], 1);
  const masterState = { drains: { marks: [["a.test/%7eann", "10.0.0.1:1", null]], closings: [] } };
  const workers = { reportListeners: [], initialMessages: [] };
  new Drains({ table, workers, masterState, settings: () => settings, saveState: async () => {} }).start();
  t.ok(table.drained.has("a.test/~ann", "10.0.0.1:1"));
});
