import t from "tap";
import { TunnelCounters } from "#lib/observe/tunnel-counters";
import { ClosePacer } from "#lib/processes/worker/tunnels/close-pacer";

const AT = { route: "a.test", address: "10.0.0.1:80" };

/** A pacer on a clock of its own, over two sets of tunnels that are only their groups. */
function stage() {
  const counters = new TunnelCounters();
  const lists = [[], []];
  const closes = [];
  let now = 0;
  const dismissIn = (list) => (orders) =>
    orders.map(({ groups, count, reason }) => {
      const found = list.filter((group) => groups.includes(group));
      for (const group of found.slice(0, count)) {
        list.splice(list.indexOf(group), 1);
        closes.push({ now, reason, ...counters.describeGroup(group) });
        counters.abandon(group);
      }
      return { closed: Math.min(count, found.length), left: Math.max(found.length - count, 0) };
    });
  const pacer = new ClosePacer(
    lists.map((list) => ({ beginClose: dismissIn(list) })),
    counters,
  );
  return {
    pacer,
    closes,
    open(count, kind = "websocket", address = AT.address) {
      for (let made = 0; made < count; made++) lists[made % 2].push(counters.open(AT.route, address, kind));
    },
    add: (plan) => pacer.add({ reason: "drain", startsAt: now, ...plan }, now),
    runUntil(end) {
      while (now < end) pacer.onTick((now += 100));
    },
  };
}

t.test("closes are even over the time allowed", async (t) => {
  for (const count of [20, 300, 5000]) {
    const { open, add, runUntil, closes } = stage();
    open(count);
    add({ reason: "stop", endsAt: 10_000 });
    runUntil(10_000);
    const lag = Math.max(...closes.map(({ now }, index) => Math.abs(now - (10_000 * index) / count)));
    t.ok(closes.length === count && lag <= 100 + 10_000 / count, `${count}: none is off by more than ${lag} ms`);
  }
});

t.test("a handful close at once, and other tunnels never", async (t) => {
  const { open, add, runUntil, closes } = stage();
  open(3);
  open(2, "sticky");
  open(4, "other");
  add({ reason: "stop", endsAt: 10_000 });
  t.equal(closes.length, 5);
  runUntil(20_000);
  t.equal(closes.length, 5);
});

t.test("a quota spares sticky WebSockets, other endpoints and the rest", async (t) => {
  const { open, add, runUntil, closes } = stage();
  open(50, "sticky");
  open(50, "websocket", "10.0.0.2:80");
  open(50);
  add({ at: AT, quota: 20, endsAt: 2000 });
  runUntil(1000);
  t.ok(Math.abs(closes.length - 10) <= 1);
  runUntil(5000);
  t.same(
    [closes.length, closes.every(({ kind, address }) => kind === "websocket" && address === AT.address)],
    [20, true],
  );
});

t.test("those that arrive under a plan are paced by it, until it is withdrawn", async (t) => {
  const { pacer, open, add, runUntil, closes } = stage();
  add({ at: AT, endsAt: 10_000 });
  open(100);
  runUntil(5000);
  t.ok(Math.abs(closes.length - 50) <= 2);
  pacer.withdraw(AT);
  runUntil(20_000);
  t.ok(closes.length <= 52);
});

t.test("a stop waits out its timeout, and is not held up by a longer drain", async (t) => {
  const { open, add, runUntil, closes } = stage();
  open(100);
  add({ reason: "stop", startsAt: 1000, endsAt: 2000 });
  runUntil(900);
  t.equal(closes.length, 0);
  add({ at: AT, endsAt: 3_600_000 });
  runUntil(2000);
  t.equal(closes.length, 100);
});
