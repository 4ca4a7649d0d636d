import t from "tap";
import { FAILURES } from "#lib/proxy/failures";
import { codeSpans, tableRows } from "../../scripts/markdown.js";
import { readPage } from "../../testkit/manual.js";

const rows = tableRows(readPage("docs/reference.md")).filter((row) => row.Status);

t.test("the page has every failure and no other", async (t) => {
  t.strictSame(rows.map((row) => codeSpans(row.Cause)[0]).sort(), Object.keys(FAILURES).sort());
});

t.test("each has its status, its header, its limit and a remedy", async (t) => {
  for (const { Status, Cause, Meaning, "`X-Cf-RouterError`": header, "What to do": remedy } of rows) {
    const { status, code, limit } = FAILURES[codeSpans(Cause)[0]];
    const namesLimit = !limit || codeSpans(Meaning).includes(limit);
    t.strictSame([Number(Status), codeSpans(header)[0], namesLimit, remedy !== ""], [status, code, true, true], Cause);
  }
});
