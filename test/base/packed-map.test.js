import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import fc from "fast-check";
import t from "tap";
import { keyedHash } from "#lib/base/keyed-hash";
import { MAX_PACKED_KEY_LENGTH, PackedMap } from "#lib/base/packed-map";

const ODD_KEYS = [
  "",
  "\0",
  "\0\0",
  "é",
  "ü.example",
  "例.example",
  "\ud800",
  "\ud801",
  "k".repeat(MAX_PACKED_KEY_LENGTH),
];
const keyOf = (number) => ODD_KEYS[number] ?? `app-${number}.example.com`;

t.test("it holds what a Map holds, after any sets and deletes", async () => {
  const run = fc.record({
    from: fc.nat(3000),
    count: fc.nat(1500),
    step: fc.integer({ min: 1, max: 3 }),
    length: fc.constantFrom(null, null, null, 0, 1, 40, 300, 9000, 70_000),
    isText: fc.boolean(),
  });
  const property = fc.property(fc.array(run, { minLength: 15, maxLength: 30 }), (runs) => {
    const [packed, model] = [new PackedMap(), new Map()];
    runs.forEach(({ from, count, step, length, isText }, turn) => {
      for (let index = 0; index < (length > 1000 ? count % 20 : count); index++) {
        const key = keyOf(from + index * step);
        if (length === null) assert.equal(packed.delete(key), model.delete(key));
        else {
          const value = length === 0 ? "" : `é${turn} ${index}`.padEnd(length, ".");
          assert.equal(packed.set(key, isText ? value : Buffer.from(value)), !model.has(key));
          model.set(key, value);
        }
      }
      assert.equal(packed.size, model.size);
    });
    assert.deepEqual([...packed.keys()].sort(), [...model.keys()].sort());
    for (let number = 0; number < 7500; number++) {
      const key = keyOf(number);
      assert.equal(packed.has(key), model.has(key));
      assert.equal(packed.getText(key), model.get(key));
      assert.equal(packed.get(key)?.toString(), model.get(key));
    }
  });
  fc.assert(property, { seed: 1, numRuns: 15 });
});

t.test("a key that stays is listed once, however the map changes meanwhile", async () => {
  const map = new PackedMap();
  for (let number = 0; number < 4000; number++) map.set(`${number % 2 ? "stays" : "goes"} ${number}`, "x".repeat(100));
  const seen = [];
  let turn = 0;
  for (const key of map.keys()) {
    assert(map.has(key));
    seen.push(key);
    map.delete(`goes ${2 * turn}`);
    map.set(key, "longer".repeat(30));
    if (++turn < 3000) for (const suffix of "abc") map.set(`new ${turn}${suffix}`, "");
  }
  assert.equal(new Set(seen).size, seen.length);
  assert.equal(seen.filter((key) => key.startsWith("stays")).length, 2000);
});

t.test("deleted and replaced entries give their memory back", async () => {
  const map = new PackedMap();
  for (let number = 0; number < 20_000; number++) map.set(`k${number}`, "x".repeat(200));
  const full = map.byteLength;
  assert(full < 20_000 * 235);
  for (let turn = 0; turn < 40_000; turn++) map.set(`k${(turn * 7919) % 10_007}`, "x".repeat(198 + (turn % 3)));
  assert(map.byteLength < full * 1.4);
  for (let number = 0; number < 20_000; number++) if (number % 10 > 0) map.delete(`k${number}`);
  assert(map.byteLength < full / 5);
  map.clear();
  assert.deepEqual([map.size, map.has("k0"), map.byteLength < 2000], [0, false, true]);
});

t.test("a view can change a value, or be stored under another key", async () => {
  const map = new PackedMap();
  map.set("a", "abc");
  map.get("a")[0] = 0x41;
  map.set("b", map.get("a"));
  map.set("a", map.get("a").subarray(1));
  assert.deepEqual([map.getText("a"), map.getText("b")], ["bc", "Abc"]);
});

t.test("a key that is too long is refused, and never found", async () => {
  const map = new PackedMap();
  const key = "k".repeat(MAX_PACKED_KEY_LENGTH + 1);
  map.set("k", "");
  assert.throws(() => map.set(key, ""), RangeError);
  assert.deepEqual([map.size, map.has(key)], [1, false]);
});

t.test("another process hashes the same keys differently", async () => {
  const script = `import("#lib/base/keyed-hash").then(({ keyedHash }) => console.log(keyedHash("a"), keyedHash("b")))`;
  const other = execFileSync(process.execPath, ["-e", script], { cwd: new URL("../..", import.meta.url) });
  assert.match(String(other), /^-?\d+ -?\d+\n$/);
  assert.notEqual(String(other), `${keyedHash("a")} ${keyedHash("b")}\n`);
});
