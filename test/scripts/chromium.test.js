import { writeFileSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import { findChromium } from "../../scripts/chromium.js";
import { temporaryDirectory } from "../../testkit/files.js";

t.test("Chromium is found by its setting, and otherwise on PATH", async (t) => {
  const PATH = temporaryDirectory();
  writeFileSync(join(PATH, "chromium"), "", { mode: 0o644 });
  t.equal(findChromium({ PATH }), undefined, "a file that cannot be run is not it");
  for (const name of ["chromium-browser", "mine"]) writeFileSync(join(PATH, name), "", { mode: 0o755 });
  t.equal(findChromium({ PATH }), join(PATH, "chromium-browser"));
  for (const CHROMIUM of ["mine", join(PATH, "mine")]) t.equal(findChromium({ PATH, CHROMIUM }), join(PATH, "mine"));
  t.throws(() => findChromium({ PATH, CHROMIUM: "missing" }), /CHROMIUM is missing, which is not a program/);
});
