import t from "tap";
import { SUMMARIES } from "../../prove/checks.js";
import { Random } from "../../testkit/random.js";
import { parseOptions } from "../../prove/options.js";
import { Scope } from "../../testkit/scope.js";

t.test("with no name every check runs, and a name runs once", async (t) => {
  t.same(parseOptions([]).checks, Object.keys(SUMMARIES));
  t.match(parseOptions(["soak", "fuzz,soak", "--full", "--seed", "7"]), { size: "full", seed: 7 });
  t.same(parseOptions(["soak", "fuzz,soak"]).checks, ["soak", "fuzz"]);
});

t.test("a bad command line is refused, with the reason", async (t) => {
  const refusals = [
    [["sock"], /no check "sock"/],
    [["--seed", "1.5"], /one whole number/],
    [["--seconds", "0"], /above zero/],
    [["--only", "http"], /name one check/],
    [["--tiny", "--full"], /mutually exclusive/],
    [["--quick"], /Unknown argument/],
  ];
  for (const [args, message] of refusals) t.throws(() => parseOptions(args), { message, status: 2 }, args.join(" "));
});

t.test("a scope ends what was started, last first, also after a failure", async (t) => {
  const ended = [];
  const work = async (scope) => {
    for (const name of ["bus", "router"]) scope.teardown(() => ended.push(name));
    throw new Error("broken");
  };
  await t.rejects(Scope.use(work), /broken/);
  t.same(ended, ["router", "bus"]);
});

t.test("a seed repeats its sequence, and a fork does not depend on earlier draws", async (t) => {
  const throws = (random) => Array.from({ length: 600 }, () => random.between(1, 6));
  const used = new Random(7);
  t.same(throws(used), throws(new Random(7)));
  t.notSame(throws(new Random(8)), throws(new Random(7)));
  t.same(throws(used.fork("a")), throws(new Random(7).fork("a")));
  t.same([...new Set(throws(used))].sort(), [1, 2, 3, 4, 5, 6]);
});
