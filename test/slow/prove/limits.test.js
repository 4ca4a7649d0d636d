import t from "tap";
import { check } from "../../../prove/limits/check.js";

t.test("a tiny run tries an edge, and measures a growth", { skip: process.platform !== "linux" }, async (t) => {
  const { errors, data } = await check.run({ size: "tiny", only: ["sizes", "static-routes"] });
  t.strictSame(errors, []);
  t.match(data.edges[0].results, [{ past: { said: "431 limits.request_head" } }]);
  t.match(data.growth, [{ sizes: [50, 500], steps: [{ large: { median: Number } }] }]);
});
