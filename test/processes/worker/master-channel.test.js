import t from "tap";
import { MasterChannel } from "#lib/processes/worker/master-channel";

t.test("a warning is not repeated at once, but one limit does not hide another", async (t) => {
  const lines = [];
  const line = new MasterChannel((text) => lines.push(JSON.parse(text)));
  // Whether it has a master depends on how this test is started.
  line.send = ({ fields }) => lines.push(fields);
  for (const limit of ["limits.a", "limits.b", "limits.a"]) line.logThrottled("warn", "passed a limit", { limit });
  t.same(
    lines.map(({ limit }) => limit),
    ["limits.a", "limits.b"],
  );
});

t.test("a clock that is set back silences no warning", async (t) => {
  const line = new MasterChannel(() => {});
  const sent = t.capture(line, "send");
  const printed = t.capture(line, "writeStdout");
  const [wall, steady] = [Date.now(), performance.now()];
  line.logThrottled("warn", "trouble", {});
  t.capture(Date, "now", () => wall - 3_600_000);
  t.capture(performance, "now", () => steady + 60_000);
  line.logThrottled("warn", "trouble", {});
  t.equal(sent.calls.length + printed.calls.length, 2);
});
