import t from "tap";
import { Backoff } from "#lib/processes/ipc/children";
import { Loads, acceptShares } from "#lib/processes/master/workers/sharing";

const able = (connections) => ({ connections, eligible: true });
const unable = (connections) => ({ connections, eligible: false });

t.test("the least loaded worker always accepts, and sets the others' ceiling", async (t) => {
  t.strictSame(acceptShares([able(1500), able(1000), unable(0)]), [
    { ceiling: 1128, alwaysAccepts: false },
    { ceiling: 1128, alwaysAccepts: true },
    { ceiling: 1128, alwaysAccepts: false },
  ]);
  t.strictSame(
    acceptShares([able(1001), able(1500)]),
    acceptShares([able(1000), able(1400)]),
    "a small move is no news",
  );
});

t.test("a worker with nobody to leave connections to has no ceiling", async (t) => {
  const unlimited = { ceiling: null, alwaysAccepts: true };
  t.strictSame(acceptShares([able(9000)]), [unlimited]);
  t.strictSame(acceptShares([able(9000), unable(5)])[0], unlimited);
  t.strictSame(acceptShares([unable(1), unable(2)]), [unlimited, unlimited]);
});

t.test("a worker is told the others' loads, less those of one that died", async (t) => {
  const loads = new Loads();
  t.strictSame(loads.update("a", [["x:1", 2]]), ["x:1"]);
  t.strictSame(loads.update("a", [["x:1", 2]]), []);
  loads.update("b", [["x:1", 5]]);
  t.strictSame(loads.elsewhere("a"), [["x:1", 5]]);
  t.strictSame(loads.elsewhere("new"), [["x:1", 7]]);
  t.strictSame(loads.elsewhere("a", loads.forget("b")), [["x:1", 0]]);
  loads.update("a", [["x:1", 0]]);
  t.strictSame(loads.elsewhere("new"), []);
});

t.test("replacement slows in a crash loop, up to a bound, and recovers after steady service", async (t) => {
  const backoff = new Backoff();
  const pauses = Array.from({ length: 10 }, () => backoff.next(0));
  t.strictSame(pauses, [0, 100, 200, 400, 800, 1600, 3200, 6400, 10_000, 10_000]);
  t.strictSame([backoff.next(60_000), backoff.next(0)], [0, 100]);
});
