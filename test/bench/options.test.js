import t from "tap";
import { parseOptions } from "../../bench/harness/options.js";

t.test("cost is the default scenario, and lists may be joined or repeated", async (t) => {
  const options = parseOptions(["--rows", "http,ws", "--rows", "idle", "--contenders", "native", "--seconds", "0.2"]);
  t.has(options, { scenarios: ["cost"], rows: ["http", "ws", "idle"], contenders: ["native"], seconds: 0.2 });
});

t.test("wrong usage is refused with the mend", async (t) => {
  const cases = [
    [["speed"], /no scenario "speed". Choose from cost/],
    [["--rows", "constructor"], /no row "constructor". Choose from http/],
    [["--rounds", "2.5"], /--rounds takes one whole number/],
    [["--seconds", "soon"], /--seconds takes one number/],
    [["--round", "3"], /Unknown argument: round/],
  ];
  for (const [args, message] of cases) t.throws(() => parseOptions(args), { message, status: 2 }, args.join(" "));
});
