import t from "tap";
import { OCCURRENCES } from "#lib/observe/occurrences";
import { codeSpans, tableRows } from "../../scripts/markdown.js";
import { readPage } from "../../testkit/manual.js";

t.test("the page has every event and no other", async (t) => {
  const listed = tableRows(readPage("docs/reference.md")).flatMap((row) => codeSpans(row.Events ?? ""));
  t.strictSame(listed.sort(), Object.keys(OCCURRENCES).sort());
});
