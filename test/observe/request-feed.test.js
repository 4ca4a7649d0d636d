import { once } from "node:events";
import { PassThrough } from "node:stream";
import t from "tap";
import { RequestDiagnostics } from "#lib/processes/master/diagnosis/request-diagnostics";
import { serveTail } from "#lib/processes/master/diagnosis/tail";
import { passes } from "#lib/observe/request-event";
import { RequestFeed } from "#lib/observe/request-feed";
import { Counters } from "#lib/observe/counters";
import { Route } from "#lib/routing/route";
import { clock } from "#lib/base/clock";
import { endpointAt, record } from "./records.js";

/** One worker and its master, without the processes. */
function rig() {
  const [feed, counters] = [new RequestFeed(), new Counters()];
  const requests = new RequestDiagnostics({ workerCount: () => 1, order: (tails) => feed.setTails(tails) });
  const end = (cause, parts) => {
    counters.count(record(parts), cause);
    feed.note("request", record(parts), { endedBy: "backend", phase: "wait", cause, detail: "" });
  };
  const report = (countedFrom = 0) => requests.onReport(1, { feed: feed.take(), counts: counters.take(), countedFrom });
  return { feed, requests, end, report };
}

const on = (key) => ({ route: new Route(key, []), status: 502 });

t.test("no flood pushes a quiet app's failure out of the history, which stays bounded", async (t) => {
  const { requests, end, report } = rig();
  for (let round = 0; round < 150; round++) {
    for (let at = 0; at < 300; at++) end("connect_failed", on(`loud-${at % 60}.test`));
    if (round === 0) end("connect_failed", on("quiet.test"));
    report();
  }
  t.equal(requests.failures({ route: "quiet.test" }).length, 1);
  t.ok(requests.failures().length <= 5000);
  for (let at = 0; at < 6000; at++) {
    end("connect_failed", on(`many-${at}.test`));
    report();
  }
  t.ok(requests.failures().length <= 5000);
  t.match(requests.failures({ limit: 1 }), [{ route: "many-5999.test" }]);
});

t.test("a client's text is cut", async (t) => {
  const { requests, end, report } = rig();
  end("bad_target", { request: { host: "h".repeat(9000), target: "\x1b".repeat(9000) } });
  report();
  const [{ host, path }] = requests.failures();
  t.same([host.length, path.length, path.includes("\x1b")], [257, 513, false]);
});

t.test("an endpoint's state follows its failures, its answers and its rest", async (t) => {
  const { requests, end, report } = rig();
  const endpoint = endpointAt(1);
  const state = () => requests.endpoints.stateOf(endpoint.backend.address).state;
  end("complete", { attempts: { endpoint } });
  endpoint.backend.restsUntil = clock.now + 30_000;
  end("backend_reset", { attempts: { endpoint }, status: 502 });
  report();
  t.equal(state(), "failing", "an answer that may have come before does not count");
  end("complete", { attempts: { endpoint } });
  report(clock.wall + 1);
  t.equal(state(), "resting");
  endpoint.backend.restsUntil = 0;
  report();
  t.equal(state(), "serving");
});

t.test("a URI takes what is under it", async (t) => {
  const takes = (uri, host, path, route = null) => passes({ host, path, route }, { uri });
  t.ok(takes("a.test/api", "A.test:80", "/API?x"));
  t.ok(takes("*.a.test", "x.y.a.test", "/"));
  t.ok(takes("*", "b.test", "/", "*"));
  t.notOk(takes("a.test/api", "a.test", "/apiary", "a.test"));
  t.notOk(takes("a.test", "a.test.b", "/"));
});

t.test("a slow tail is skipped and told how much, and its end turns the feed off", async (t) => {
  const { feed, requests, end, report } = rig();
  const reader = new PassThrough({ encoding: "utf8" });
  await serveTail(reader, { filter: {} }, { requests, sync: async () => {} });
  t.equal(feed.leastStatus, 0);
  for (let round = 0; round < 50; round++) {
    for (let at = 0; at < 150; at++) end("complete");
    report();
  }
  t.ok(reader.writableLength < 400_000);
  let text = "";
  reader.on("data", (piece) => (text += piece));
  await new Promise(setImmediate);
  const [, ...batches] = text
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
  t.equal(
    batches.reduce((sum, batch) => sum + batch.events.length + batch.left_out, 0),
    7500,
  );
  await once(reader.destroy(), "close");
  t.equal(feed.leastStatus, 500);
});

t.test("a failure's query is redacted, whatever the method", async (t) => {
  const { feed, end } = rig();
  feed.redaction = "all";
  end("connect_failed", { ...on("a.test"), request: { method: "POST", target: "/x?token=1" } });
  t.match(feed.take().failures, [{ method: "POST", path: /^\/x$/ }]);
});
