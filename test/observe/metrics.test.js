import { deserialize, serialize } from "node:v8";
import fc from "fast-check";
import t from "tap";
import { TrafficMetrics } from "#lib/processes/master/monitoring/traffic-metrics";
import { render } from "#lib/observe/exposition";
import { closeCodeLabel, statusLabel } from "#lib/observe/labels";
import { Counters } from "#lib/observe/counters";
import { Route } from "#lib/routing/route";
import { LoopDelay } from "#lib/processes/worker/loop-delay";
import { parseMetrics } from "../../testkit/metrics.js";
import { record } from "./records.js";

function rig(maxRoutes = () => 10) {
  const gone = new Set();
  const newMetrics = () => new TrafficMetrics(maxRoutes, (route) => !gone.has(route));
  const counters = new Counters();
  let metrics = newMetrics();
  function report() {
    const counts = counters.take();
    if (counts) metrics.add(1, counts);
  }
  async function scrape() {
    report();
    let text = "";
    for await (const piece of render(metrics.families())) text += piece;
    return parseMetrics(text);
  }
  function upgrade(edit = (saved) => saved) {
    const saved = edit(deserialize(serialize(metrics.save())));
    (metrics = newMetrics()).restore(saved);
  }
  const serve = (key) => counters.count(record({ route: new Route(key, []) }), "complete");
  /** Serves these routes, and gives a scrape's 200s by route. */
  async function requests(...keys) {
    keys.forEach(serve);
    const samples = Object.entries(await scrape()).filter(([name]) => /^requests_total.*"200"/.test(name));
    return Object.fromEntries(samples.map(([name, count]) => [name.split('"')[1], count]));
  }
  return { counters, gone, report, scrape, upgrade, serve, requests, sums: () => metrics.sums };
}

t.test("the backend's time is apart from the router's, and a report leaves nothing for the next", async (t) => {
  const { counters, scrape } = rig();
  for (const round of [1, 2]) {
    counters.count(record({ ms: 300, attempts: { count: 3, firstAt: 2, answeredAt: 42 } }), "complete");
    counters.count(record({ ms: 70_000, status: 504, attempts: { firstAt: 2, answeredAt: -1 } }), "response_timeout");
    const samples = await scrape();
    t.has(samples, {
      'request_duration_seconds_bucket{route="a.test",le="0.25"}': 0,
      'request_duration_seconds_bucket{route="a.test",le="0.5"}': round,
      'backend_duration_seconds_bucket{route="a.test",le="0.025"}': 0,
      'backend_duration_seconds_bucket{route="a.test",le="0.05"}': round,
      'backend_duration_seconds_bucket{route="a.test",le="60"}': round,
      'backend_duration_seconds_bucket{route="a.test",le="+Inf"}': 2 * round,
      'router_duration_seconds_bucket{le="0.001"}': 0,
      'router_duration_seconds_bucket{le="0.0025"}': 2 * round,
      'retries_total{route="a.test"}': 2 * round,
      'body_bytes_total{route="a.test",direction="out"}': 10 * round,
      'failures_total{route="a.test",cause="response_timeout"}': round,
    });
    t.ok(Math.abs(samples['backend_duration_seconds_sum{route="a.test"}'] - 70.038 * round) < 1e-6);
  }
});

t.test("routes past the cap share a series, and a change of the cap lowers nothing", async (t) => {
  let cap = 1;
  const { requests } = rig(() => cap);
  t.strictSame(await requests("a", "b", "c"), { a: 1, "(other)": 2 });
  cap = 2;
  t.strictSame(await requests("b", "c"), { a: 1, b: 1, "(other)": 3 });
  cap = 0;
  t.strictSame(await requests("a", "b", "c"), { a: 2, b: 2, "(other)": 4 });
});

t.test("a route that is gone gives its place to one that needs it", async (t) => {
  const { gone, requests, upgrade, sums } = rig(() => 2);
  await requests("a", "a", "b");
  gone.add("a").add("b").add("x");
  t.strictSame(await requests("b", "x"), { a: 2, b: 2, "(other)": 1 }, "one that is gone itself takes none");
  t.strictSame(await requests("c"), { b: 2, c: 1, "(other)": 1 }, "the one that has been idle longest goes first");
  t.strictSame(await requests("a"), { b: 2, c: 1, "(other)": 2 }, "a late report is not the new holder's");
  upgrade();
  gone.delete("a");
  t.strictSame(await requests("b", "a"), { a: 3, c: 1, "(other)": 3 }, "one that is back goes on from where it was");
  t.equal(sums().requests, 9);
});

t.test("a route keeps its place while it has WebSockets", async (t) => {
  const { counters, gone, scrape, requests } = rig(() => 1);
  const group = counters.tunnels.open("a", "10.0.0.1:80", "websocket");
  await scrape();
  gone.add("a");
  t.strictSame(await requests("b"), { "(other)": 1 });
  counters.tunnels.close({ group, closeCode: 0 });
  t.strictSame(await requests("b"), { b: 1, "(other)": 1 });
});

t.test("places and totals are taken over from a release that saved only series", async (t) => {
  const { gone, requests, upgrade, sums } = rig(() => 1);
  await requests("a", "b");
  upgrade(({ series, router, handshakes, occurrences }) => ({ series, router, handshakes, occurrences }));
  gone.add("a");
  t.strictSame(await requests("b"), { b: 1, "(other)": 1 });
  t.has(sums(), { requests: 3, bytesOut: 15 });
});

t.test("whatever comes and goes, no series falls, and their rises add up to the requests", async (t) => {
  const actions = fc.constantFrom("serve", "serve", "serve", "remove", "add", "report", "scrape", "upgrade");
  const steps = fc.array(fc.tuple(actions, fc.constantFrom(..."abcde")), { minLength: 60, maxLength: 90 });
  const property = fc.asyncProperty(steps, async (steps) => {
    const { gone, serve, report, upgrade, requests, sums } = rig(() => 2);
    const [seen, served] = [{}, {}];
    for (const [action, route] of [...steps, ["scrape"]]) {
      if (action === "serve") {
        serve(route);
        served[route] = (served[route] ?? 0) + 1;
      } else if (action === "remove") gone.add(route);
      else if (action === "add") gone.delete(route);
      else if (action === "report") report();
      else if (action === "upgrade") upgrade();
      else {
        const { "(other)": others = 0, ...own } = await requests();
        const isWrong = ([name, count]) => count < seen[name] || count > served[name];
        const shown = { ...own, "(other)": others };
        if (Object.keys(own).length > 2 || Object.entries(shown).some(isWrong)) return false;
        Object.assign(seen, shown);
      }
    }
    const total = (counts) => Object.values(counts).reduce((sum, count) => sum + count, 0);
    return total(seen) === total(served) && sums().requests === total(served);
  });
  await t.resolves(fc.assert(property, { seed: 1, numRuns: 40 }));
});

t.test("the total of failures has an app's own 5xx, and each failure once", async (t) => {
  const { counters, report, sums } = rig();
  for (const status of [200, 404, 500, 503]) counters.count(record({ status }), "complete");
  counters.count(record({ status: 502 }), "connect_failed");
  report();
  t.has(sums(), { requests: 5, failures: 3 });
});

t.test("a route's name stays text", async (t) => {
  const { serve, scrape } = rig();
  serve('a.test/"}\\n');
  t.has(await scrape(), { 'requests_total{route="a.test/\\"}\\\\n",status="200"}': 1 });
});

t.test("statuses and close codes come from small sets", async (t) => {
  const labels = (length, label) => new Set(Array.from({ length }, (_, number) => label(number))).size;
  t.ok(labels(1000, statusLabel) < 75);
  t.equal(labels(65_536, closeCodeLabel), 19);
  t.strictSame([200, 299, 499, 599, 600].map(statusLabel), ["200", "2xx", "499", "5xx", "other"]);
  t.strictSame([0, 999, 1001, 2000, 4321].map(closeCodeLabel), ["1006", "other", "1001", "other", "4xxx"]);
});

t.test("a route's number is used again only when its last tunnel has gone", async (t) => {
  const { counters, scrape } = rig();
  const { tunnels } = counters;
  const close = (group) => {
    tunnels.close({ group, closeCode: 0 });
    tunnels.addTraffic([{ group, bytesIn: 7, bytesOut: 0, framesIn: 1, framesOut: 0 }]);
  };
  const [socket, raw] = [tunnels.open("a", "10.0.0.1:80", "websocket"), tunnels.open("a", "10.0.0.1:80", "other")];
  tunnels.abandon(tunnels.open("b", "10.0.0.1:80", "websocket"));
  close(socket);
  tunnels.open("c", "10.0.0.1:80", "websocket");
  t.has(await scrape(), { 'websockets_open{route="a"}': 0, 'websockets_open{route="b"}': 0 });
  close(raw);
  t.equal(tunnels.open("d", "10.0.0.1:80", "other"), raw);
  t.has(await scrape(), {
    'websockets_open{route="c"}': 1,
    'websockets_open{route="d"}': 0,
    'websocket_closes_total{route="a",code="1006"}': 1,
    'body_bytes_total{route="a",direction="in"}': 14,
  });
});

t.test("a stall shows for 30 to 60 s", async (t) => {
  const delay = new LoopDelay();
  let now = 5000;
  const worstAfter = (ticks, gap = 100) => {
    while (ticks-- > 0) delay.onTick((now += gap), gap - 100);
    return delay.worst;
  };
  t.strictSame([worstAfter(2), worstAfter(1, 800), worstAfter(300), worstAfter(300)], [0, 700, 700, 0]);
});
