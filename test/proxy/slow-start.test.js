import t from "tap";
import { Attempts } from "../../dist/proxy/upstream/attempts.js";
import { Occurrences } from "../../dist/observe/occurrences.js";
import { DEFAULT_PROXY_SETTINGS } from "../../dist/config/settings.js";
import { RouteTable } from "../../dist/routing/route-table.js";
import { clock } from "../../dist/base/clock.js";

const SLOW_START = 1_000_000;

t.test("under least-connection, a new endpoint holds only its part of the others' load", async (t) => {
  const table = new RouteTable();
  const put = (port, arrivedAt) =>
    table.apply({ op: "put", routes: ["app.test"], endpoint: { host: "127.0.0.1", port } }, arrivedAt);
  for (let port = 1; port <= 19; port++) put(port);
  put(20, clock.now - SLOW_START / 4);
  const proxy = {
    settings: { ...DEFAULT_PROXY_SETTINGS, balancing: "least-connection", slowStart: SLOW_START },
    table,
    loads: { backends: new Set() },
    counters: { occurrences: new Occurrences() },
    inform() {},
  };
  const route = table.match("app.test", "/");
  const plan = {
    route,
    options: route.options,
    prefers: null,
    pin: null,
    outside: null,
    fits: null,
    request: { upgrade: null },
  };
  for (let sent = 0; sent < 19 * 40 + 10; sent++) Attempts.begin(proxy, plan).startWaiting();
  const [oldest, newest] = [0, -1].map((at) => route.endpoints.at(at).backend.waiting);
  t.ok(Math.abs(newest - oldest / 4) <= 2, `${newest} beside ${oldest}`);
});
