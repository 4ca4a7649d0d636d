import t from "tap";
import { CONTENDERS } from "../../bench/contenders/index.js";
import { encodePlan } from "../../bench/harness/load.js";
import { parseOptions } from "../../bench/harness/options.js";
import { summarise } from "../../bench/harness/statistics.js";
import { ROWS } from "../../bench/rows.js";
import { describeRatios, entrantsOf, ratiosOf } from "../../bench/scenarios/cost.js";

function ratioCell(row, costs) {
  const results = Object.fromEntries(Object.entries(costs).map(([id, cost]) => [id, { cost: summarise([cost]) }]));
  return describeRatios({ ...row, ...ratiosOf(row, results) });
}

t.test("rows name only contenders that exist", async (t) => {
  const named = Object.values(ROWS).flatMap((row) => [row.contenders, row.rivals, row.yardstick].flat());
  const unknown = named.filter((id) => id !== undefined && !(id in CONTENDERS));
  t.strictSame(unknown, []);
});

t.test("Caddy runs in h2, and in the other rows only when named", async (t) => {
  const entrants = (id, ...args) => entrantsOf(ROWS[id], parseOptions(args)).join();
  t.equal(entrants("h2"), "native,portable,nginx,haproxy,caddy");
  t.equal(entrants("http"), "native,portable,nginx,haproxy,http-proxy");
  t.equal(entrants("http", "--contenders", "native,caddy"), "native,caddy");
  t.equal(entrants("spdy", "--contenders", "native,caddy"), "native");
});

t.test("the ratio to Caddy stands beside the usual one, in the h2 row alone", async (t) => {
  const costs = { native: 40, nginx: 32, haproxy: 20, caddy: 160 };
  t.equal(ratioCell(ROWS.h2, costs), "2.00× (0.25× Caddy)");
  t.equal(ratioCell(ROWS.h2, { native: 40, nginx: 32 }), "1.25×");
  t.equal(ratioCell(ROWS.h2, { native: 40, caddy: 160 }), "– (0.25× Caddy)");
  t.equal(ratioCell(ROWS.http, costs), "2.00×");
  t.equal(ratioCell(ROWS.spdy, { native: 40, portable: 50 }), "–");
});

t.test("only a SPDY plan carries the header dictionary", async (t) => {
  const encoded = (id) => JSON.parse(encodePlan(ROWS[id].plan, { host: "app.test", tlsAddresses: ["127.0.0.1:2"] }));
  t.has(encoded("h2"), { protocol: "h2", port: 2, connections: 16, streams: 8 });
  t.equal(encoded("h2").dictionary, undefined);
  const dictionary = Buffer.from(encoded("spdy").dictionary, "base64");
  t.equal(dictionary.length, 1423);
  t.equal(dictionary.toString("latin1", 0, 11), "\0\0\0\x07options");
});
