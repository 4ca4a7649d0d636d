import t from "tap";
import { codeBlocks, readPage } from "../../testkit/manual.js";

const squeezed = (text) => text.replace(/\s+/g, " ").trim();

t.test("the filter that the manual shows is the real one", async (t) => {
  const [setting, filter] = codeBlocks(readPage("docs/architecture.md"), "ts").map(squeezed);
  t.ok(squeezed(readPage("lib/config/settings/filters.ts")).includes(setting));
  t.ok(squeezed(readPage("lib/filters/probe.ts")).includes(filter));
});
