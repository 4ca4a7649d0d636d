import t from "tap";
import { retryDelay } from "../../examples/shared/browser/connection.js";

t.test("a page's wait doubles up to a limit, and chance takes up to half off", async (t) => {
  const waits = (chance) => [0, 1, 2, 5, 2000].map((failures) => retryDelay(failures, chance));
  t.strictSame(waits(0), [250, 500, 1000, 5000, 5000]);
  t.strictSame(waits(1), [125, 250, 500, 2500, 2500]);
  t.ok(new Set(Array.from({ length: 10 }, () => retryDelay(0))).size > 1, "pages do not all wait alike");
});
