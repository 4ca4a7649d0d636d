import t from "tap";
import { CONTENDERS } from "../../bench/contenders/index.js";
import { encodePlan } from "../../bench/harness/load.js";
import { parseOptions } from "../../bench/harness/options.js";
import { summarise } from "../../bench/harness/statistics.js";
import { ROWS } from "../../bench/rows.js";
import { presentCosts, ratiosOf } from "../../bench/scenarios/cost-report.js";
import { entrantsOf } from "../../bench/scenarios/cost.js";

t.test("rows name only contenders that exist", async (t) => {
  const named = Object.values(ROWS).flatMap(({ contenders = [], guests = [] }) => [...contenders, ...guests]);
  t.strictSame(
    named.filter((id) => id !== "baseline" && !(id in CONTENDERS)),
    [],
  );
});

t.test("a full run has everyone who can take part, and says why the others cannot", async (t) => {
  const inRow = (id, ...args) => entrantsOf(ROWS[id], parseOptions(args));
  t.equal(inRow("ws").ids.join(), "nginx,native,haproxy");
  t.equal(inRow("h2").ids.join(), "caddy,nginx,native,haproxy");
  t.equal(inRow("http", "--full").ids.length, 8);
  t.strictSame(inRow("spdy", "--contenders", "native,caddy"), { absent: { caddy: "no SPDY" }, ids: ["native"] });
  t.match(inRow("http-tls", "--target", "http://localhost").absent, { target: "no https:// URL was given" });
});

t.test("the better peer is chosen for the row, not for each round", async (t) => {
  const rounds = { native: [10, 10, 10], nginx: [5, 40, 40], haproxy: [20, 20, 20], baseline: [8, 8, 8] };
  const results = Object.entries(rounds).map(([id, costs]) => [id, { rounds: costs, cost: summarise(costs) }]);
  const { rival, ratio, otherRatios } = ratiosOf(Object.fromEntries(results));
  t.strictSame([rival, ratio.samples, otherRatios.baseline.median], ["haproxy", [0.5, 0.5, 0.5], 1.25]);
});

t.test("a table says why a peer is absent, and keeps speeds apart from costs", async (t) => {
  const measured = (id, figures, absent = {}) => {
    const entries = Object.entries(figures).map(([who, one]) => [
      who,
      { rounds: [one], cost: summarise([one]), failed: 0 },
    ]);
    const results = Object.fromEntries(entries);
    return { id, ...ROWS[id], absent, results, ...ratiosOf(id === "spdy" ? results : {}) };
  };
  const rows = [
    measured("spdy", { native: 30, "native-h2": 20 }, { nginx: "no SPDY" }),
    measured("h2-distant", { native: 20, nginx: 40 }),
  ];
  const [costs, ratios, , speeds] = presentCosts(rows, ["native", "nginx"], rows).tables.map((table) => table.rows);
  t.strictSame(costs.slice(1), [[ROWS.spdy.title, "30.0", "no SPDY", "0"]]);
  t.equal(ratios[1][ratios[0].indexOf("Over native's HTTP/2")], "1.50×");
  t.strictSame(speeds.slice(1), [[ROWS["h2-distant"].title, "20.0", "40.0", "0"]]);
});

t.test("only a SPDY plan carries the header dictionary", async (t) => {
  const encoded = (id) => JSON.parse(encodePlan(ROWS[id].plan, { host: "app.test", tlsAddresses: ["127.0.0.1:2"] }));
  t.has(encoded("h2"), { protocol: "h2", port: 2, connections: 16, streams: 8 });
  t.equal(encoded("h2").dictionary, undefined);
  const dictionary = Buffer.from(encoded("spdy").dictionary, "base64");
  t.equal(dictionary.length, 1423);
  t.equal(dictionary.toString("latin1", 0, 11), "\0\0\0\x07options");
});
