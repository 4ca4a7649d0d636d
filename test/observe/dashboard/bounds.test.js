// How much the dashboard shows.
import t from "tap";
import { Activity } from "#lib/observe/dashboard/activity";
import { isError } from "#lib/processes/master/monitoring/traffic-metrics";
import { recentFailures } from "#lib/observe/dashboard/failures";
import { searchRoutes } from "#lib/observe/dashboard/route-search";
import { RouteViews } from "#lib/observe/dashboard/route-views";
import { readAnnouncement } from "#lib/registry/announcement";
import { Registry } from "#lib/registry/registry";

const times = (count, make) => Array.from({ length: count }, (_, index) => make(index));

t.test("a route's page has 100 endpoints, and those in trouble first", async (t) => {
  const registry = new Registry(60_000, { change() {}, record() {}, name() {} });
  const stateOf = (address) => ({ state: address === "192.0.2.1:101" ? "failing" : "serving" });
  const source = {
    registry,
    workers: { requests: { endpoints: { stateOf }, failures: () => [] } },
    traffic: { openWebSockets: () => 0 },
    isDrained: () => false,
    webSocketsAt: () => 0,
  };
  for (let port = 1; port <= 101; port++) {
    registry.register("bus", readAnnouncement({ host: "192.0.2.1", port, uris: ["a.test"] }, 1), 0);
  }
  const { row, endpoints } = new RouteViews(source, new Activity(0, isError)).detail("a.test");
  t.strictSame([row.endpoints, endpoints.length, endpoints[0].address], [101, 100, "192.0.2.1:101"]);
});

t.test("there are 30 failures, and three of a kind", async (t) => {
  const shown = (count, routeOf) => {
    const failures = () => times(count, (index) => ({ route: routeOf(index), cause: "no_endpoints", path: "/" }));
    return recentFailures({ workers: { requests: { failures } } }).length;
  };
  t.strictSame([shown(30, String), shown(31, String), shown(4, () => "a.test")], [30, 30, 3]);
});

t.test("a search pages through its first 2,400 matches, and counts all", async (t) => {
  const routes = new Map(times(2401, (index) => [index, { key: String(10_001 + index) }]));
  const { names, matches, page } = await searchRoutes(routes, {
    search: "",
    descending: false,
    page: 200,
    measure: null,
  });
  t.strictSame([names.at(-1), matches, page], ["12400", 2401, 199]);
});
