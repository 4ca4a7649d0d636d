import t from "tap";
import { drawChart, hasValues } from "../../bench/harness/chart.js";

const series = [
  { name: "router2g native", values: [1, 2, 4], ranges: [[0.5, 2], null, [3, 5]] },
  { name: "nginx", values: [2, null, 4000] },
  { name: "absent", values: [null, null, null] },
];
const chart = { name: "c", title: "<a> & b", categories: [1000, 2000, "most"], series };

t.test("bars are as long as their values, and a gap has none", async (t) => {
  const svg = drawChart({ ...chart, kind: "bars", series: [series[0], { name: "nginx", values: [2, null, 1] }] });
  const widths = Array.from(svg.matchAll(/<rect [^>]*width="([\d.]+)"/g), (match) => Number(match[1]));
  t.strictSame(
    widths.map((width) => Math.round(width / widths[0])),
    [1, 2, 2, 4, 1],
  );
});

t.test("a line breaks at a gap, and a wide span gets a logarithmic axis", async (t) => {
  const svg = drawChart({ ...chart, kind: "lines", yLabel: "ms" });
  const moves = Array.from(svg.matchAll(/<path d="([^"]+)"/g), (match) => match[1].replace(/[^ML]/g, ""));
  t.strictSame(moves, ["MM", "MLL"]);
  t.match(svg, "ms (logarithmic)");
  t.notMatch(svg, /NaN|undefined|absent|<a>/);
});

t.test("a chart of zeros can be drawn, and one of gaps is not", async (t) => {
  const only = (value) => ({ ...chart, kind: "lines", series: [{ name: "nginx", values: [value] }] });
  t.notMatch(drawChart(only(0)), /NaN|Infinity/);
  t.notOk(hasValues(only(null)));
});
