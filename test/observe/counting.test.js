import { inflateSync } from "node:zlib";
import fc from "fast-check";
import t from "tap";
import { DEFAULT_SETTINGS } from "#lib/config/router-settings";
import { ActiveApps } from "#lib/processes/master/monitoring/active-apps";
import { formatUptime, statusAccess } from "#lib/processes/master/monitoring/identity";
import { Totals } from "#lib/processes/master/monitoring/totals";
import { bucketOf, DecayingHistogram } from "#lib/observe/latency";
import { Counters } from "#lib/observe/counters";
import { readAnnouncement } from "#lib/registry/announcement";
import { Registry } from "#lib/registry/registry";
import { Route } from "#lib/routing/route";
import { endpointAt, record } from "./records.js";

/** Totals over routes named `0.test` and so on, each with one endpoint and `tagsOf(index)`. */
function rig(shape, size, tagsOf = () => ({})) {
  const registry = new Registry(120_000, { change() {}, record() {}, name() {} });
  const routes = Array.from({ length: size }, (_, index) => {
    const message = { host: "10.0.0.5", port: index + 1, uris: [`${index}.test`], tags: tagsOf(index) };
    registry.register("bus", readAnnouncement(message, 10), 0);
    return new Route(`${index}.test`, [endpointAt(index + 1, { app: `app${index}` })]);
  });
  const [counters, totals] = [new Counters(), new Totals(shape, registry, 0)];
  const serve = (index, times = 1) => {
    const served = record({ route: routes[index], attempts: { endpoint: routes[index].endpoints[0] } });
    while (times-- > 0) counters.count(served, "complete");
    totals.add(counters.take());
  };
  let now = 0;
  const wait = (seconds) => {
    for (; seconds > 0; seconds -= 5) totals.tick((now += 5000));
  };
  return { totals, registry, serve, wait };
}

t.test(
  "no request is lost or misplaced, whichever routes share endpoints and whenever reports are taken",
  async (t) => {
    const index = fc.nat(39);
    const step = fc.tuple(index, index, fc.constantFrom(200, 302, 404, 503, 101), fc.nat(5000), fc.nat(400));
    const property = fc.property(fc.array(step, { minLength: 700, maxLength: 1500 }), (steps) => {
      const routes = Array.from({ length: 40 }, (_, at) => new Route(`${at}.test`, []));
      const endpoints = routes.map((_, at) => endpointAt(at + 1, { app: `${at}` }));
      const counters = new Counters();
      const byRoute = new Totals("2012", { routes: new Map() }, 0);
      const byApp = new Totals("gorouter", { routes: new Map() }, 0);
      const report = (counts) => counts && [byRoute, byApp].forEach((totals) => totals.add(counts));
      for (const [route, endpoint, status, ms, dice] of steps) {
        counters.count(
          record({ route: routes[route], attempts: { endpoint: endpoints[endpoint] }, status, ms }),
          "complete",
        );
        if (dice === 200) report(counters.take());
      }
      report(counters.take());
      const where = (column, value) => steps.filter((one) => one[column] === value).length;
      return (
        routes.every(({ key }, at) => (byRoute.busiest.sums.get(key) ?? 0) === where(0, at)) &&
        endpoints.every((_, at) => (byApp.busiest.sums.get(`${at}`) ?? 0) === where(1, at)) &&
        Object.values(byApp.routed.responses).join() === [200, 302, 404, 503, 101].map((one) => where(2, one)).join() &&
        Math.abs(byApp.routed.lastMinute("milliseconds") - steps.reduce((sum, one) => sum + one[3], 0)) < 1
      );
    });
    t.doesNotThrow(() => fc.assert(property, { seed: 4, numRuns: 3 }));
  },
);

t.test("a report does not grow with the requests, or with names that clients make up", async (t) => {
  const counters = new Counters();
  const sizeAfter = (requests) => {
    for (let at = 0; at < requests; at++) {
      counters.count(record({ attempts: null, status: 404, request: { host: `${at}.test` } }), "unknown_route");
    }
    const { routes, rows } = counters.take();
    return [routes, rows.length];
  };
  t.strictSame(sizeAfter(500), sizeAfter(1));
  t.equal(counters.take(), null);
});

t.test("percentiles are within 7%", async (t) => {
  for (const ms of [0.02, 0.9, 1, 17, 250, 4095, 900_000]) {
    const histogram = new DecayingHistogram();
    histogram.add(bucketOf(ms / 3), 94);
    histogram.add(bucketOf(ms), 2);
    histogram.add(bucketOf(1e12), 4);
    t.ok(Math.abs(histogram.percentile(95) / ms - 1) < 0.07, `${ms} ms`);
  }
});

t.test("rates follow the traffic, the last minute passes, and totals stay", async (t) => {
  const { totals, serve, wait } = rig("gorouter", 30);
  for (let index = 1; index < 30; index++) serve(index, index === 7 ? 72 : index);
  t.strictSame(totals.busiest.top(2).flat(), ["app7", 72, "app29", 29]);
  wait(5);
  t.strictSame(totals.routed.rates, [100, 100, 100]);
  wait(60);
  t.strictSame(totals.routed.rates.map(Math.round), [37, 82, 94]);
  t.strictSame([totals.busiest.sums.size, totals.routed.lastMinute("requests"), totals.routed.requests], [0, 0, 500]);
});

t.test("tag values are bounded, and idle ones make room", async (t) => {
  const { totals, serve, wait } = rig("2012", 1001, (index) => ({ instance: `i${index}` }));
  for (let index = 0; index <= 1000; index++) serve(index);
  t.strictSame([totals.tags.get("instance").size, totals.routed.requests], [1000, 1001]);
  wait(600);
  serve(0);
  wait(305);
  serve(1000);
  t.strictSame([...totals.tags.get("instance").keys()], ["i0", "i1000"]);
});

t.test("the tag values of endpoints that are gone make room at once", async (t) => {
  const { totals, registry, serve, wait } = rig("2012", 1001, (index) => ({ instance: `i${index}` }));
  for (let index = 0; index <= 1000; index++) serve(index);
  for (let index = 1; index < 1000; index++) registry.withdraw("bus", `${index}.test`, `10.0.0.5:${index + 1}`);
  wait(5);
  serve(1000);
  t.strictSame([...totals.tags.get("instance").keys()], ["i0", "i1000"]);
});

t.test("active apps wait out an outage, and many are split among messages", async (t) => {
  const apps = new ActiveApps();
  const ids = Array.from({ length: 3000 }, (_, index) => String(index).padStart(250, "a"));
  apps.add({ endpoints: [{}, ...ids.map((app) => ({ app }))] });
  apps.flush(() => false);
  const messages = [];
  for (let round = 0; round < 2; round++) apps.flush((body) => messages.push(JSON.parse(inflateSync(body))) > 0);
  t.ok(messages.flat().join() === ids.join());
  t.strictSame([messages.length, messages[2]], [3, []]);
});

t.test("a collector is sent where it will be let in", async (t) => {
  const access = (bind, user = null, more = {}) => {
    const status = { ...DEFAULT_SETTINGS.status, bind, user, password: user && "pw", announcePassword: true, ...more };
    return statusAccess(
      { status, proxy: { localAddress: "10.0.0.1" } },
      { status: { port: 80 }, status_routes: { address: "127.0.0.1", port: 81 } },
    );
  };
  t.strictSame(access("0.0.0.0", "ops"), { host: "10.0.0.1:80", credentials: ["ops", "pw"] });
  t.strictSame(access("0.0.0.0"), { host: "127.0.0.1:80", credentials: ["", ""] });
  t.equal(access("0.0.0.0", "ops", { healthOnly: true }).host, "127.0.0.1:81");
  t.equal(access("::1", "ops").host, "[::1]:80");
  t.equal(formatUptime(((26 * 60 + 2) * 60 + 3.9) * 1000), "1d:2h:2m:3s");
});
