import t from "tap";
import { peakPerSecond } from "../../bench/deploys/programs.js";

t.test("a peak is found in whichever second holds it", async (t) => {
  t.strictSame([[], [0, 1000, 2000], [0, 900, 1100, 1200, 1899, 1900]].map(peakPerSecond), [0, 1, 4]);
});
