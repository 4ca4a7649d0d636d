import fc from "fast-check";
import t from "tap";
import { formatDuration, formatSize, parseDuration, parseNumber, parseSize } from "#lib/config/units";

function reads(t, parse, cases) {
  for (const [text, value] of Object.entries(cases)) t.equal(parse(text), value, text);
  t.end();
}

function refuses(t, parse, texts) {
  for (const text of texts) t.equal(parse(text), null, JSON.stringify(text));
  t.end();
}

t.test("durations", (t) =>
  reads(t, parseDuration, {
    "250ms": 250,
    "30s": 30_000,
    "2m": 120_000,
    "1H": 3_600_000,
    30: 30_000,
    0.25: 250,
    "1m30s": 90_000,
    "1h 30 min": 5_400_000,
    "1.5 seconds": 1500,
  }),
);

t.test("what is no duration", (t) =>
  refuses(t, parseDuration, ["", "s", "-1s", "1m30", "1,5s", "1:30", "1.2.3s", "5 months", "Infinity"]),
);

t.test("sizes", (t) => reads(t, parseSize, { 512: 512, "64KiB": 65_536, "64k": 65_536, "1.5 MB": 1_500_000 }));
t.test("what is no size", (t) => refuses(t, parseSize, ["", "KiB", "1.5", "-1", "1 constructor", "64,000"]));
t.test("numbers", (t) => reads(t, parseNumber, { "0080": 80, "10_000": 10_000, "80.0": 80, "+8": 8, "1e3": 1000 }));
t.test("what is no number", (t) => refuses(t, parseNumber, ["", "0x50", "1,000", "80 80", "NaN", "-1"]));

t.test("what is printed reads back the same", async (t) => {
  const amounts = fc.tuple(fc.nat(5000), fc.constantFrom(1, 1000, 1024, 60_000, 2 ** 20)).map(([a, b]) => a * b);
  const holds = (n) => parseDuration(formatDuration(n)) === n && parseSize(String(formatSize(n))) === n;
  t.doesNotThrow(() => fc.assert(fc.property(amounts, holds), { seed: 1, numRuns: 500 }));
});
