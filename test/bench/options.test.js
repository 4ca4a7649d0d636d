import t from "tap";
import { parseOptions } from "../../bench/harness/options.js";

t.test("lists may be joined or repeated", async (t) => {
  const options = parseOptions(["--rows", "http,ws", "--rows", "idle", "--contenders", "native", "--seconds", "0.2"]);
  t.has(options, { rows: ["http", "ws", "idle"], contenders: ["native"], seconds: 0.2 });
});

t.test("the eight comparisons run unless some are named, at a size that flags override", async (t) => {
  t.equal(parseOptions([]).scenarios.join(), "cost,battle,slam,idle,busy,fanout,pubsub,latency");
  t.has(parseOptions(["routes", "--full"]), { scenarios: ["routes"], size: "full", tunnels: 9000 });
  t.has(parseOptions(["--tiny", "--memory-rounds", "3"]), { size: "tiny", tunnels: 50, memoryRounds: 3 });
});

t.test("a target is the only contender, in the scenarios that share a backend", async (t) => {
  const options = parseOptions(["--target", "http://localhost", "--target", "https://[::1]:8443"]);
  t.strictSame(options.target, { addresses: ["localhost:80"], tlsAddresses: ["[::1]:8443"], host: "localhost" });
  t.strictSame([options.contenders, options.scenarios], [["target"], ["cost", "idle", "busy", "latency"]]);
});

t.test("wrong usage is refused with the mend", async (t) => {
  const cases = [
    [["speed"], /no scenario "speed". Choose from cost/],
    [["--rows", "constructor"], /no row "constructor". Choose from http/],
    [["--rounds", "2.5"], /--rounds takes one whole number/],
    [["--seconds", "soon"], /--seconds takes one number/],
    [["--tiny", "--full"], /mutually exclusive/],
    [["--target", "localhost:80"], /--target takes a URL/],
    [["--target", "http://localhost/app"], /with no path/],
    [["--target", "https://localhost"], /Add a --target with an http/],
    [["cost", "slam", "--target", "http://localhost"], /slam has a backend of its own/],
    [["--contenders", "target"], /no contender "target"/],
    [["--round", "3"], /Unknown argument: round/],
  ];
  for (const [args, message] of cases) t.throws(() => parseOptions(args), { message, status: 2 }, args.join(" "));
});
