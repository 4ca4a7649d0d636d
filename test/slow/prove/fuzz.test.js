import { execFile } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import t from "tap";
import { shrink } from "../../../prove/fuzz/engine/shrink.js";
import { GUIDES } from "../../../prove/fuzz/parts.js";
import { ROOT, temporaryDirectory } from "../../../testkit/files.js";

const node = (script, ...args) => promisify(execFile)(process.execPath, [join(ROOT, "prove", script), ...args]);

t.test("each part's seeds keep its promises", async (t) => {
  for (const part of Object.keys(GUIDES)) {
    t.match((await node("fuzz/replay.js", part)).stdout, /^(seed \d+: passes\n)+$/, part);
  }
});

t.test("a short run counts its inputs and the branches that they take", async (t) => {
  const out = temporaryDirectory();
  await node("run.js", "fuzz", "--only=proxy", "--seconds=0.1", "--seed=1", `--out=${out}`);
  const { runs, edges, unreached, findings } = JSON.parse(readFileSync(join(out, "fuzz.json"), "utf8")).data.proxy;
  t.same([runs > 64, edges > unreached.length, findings], [true, true, []]);
});

t.test("a finding is cut down to what makes it fail", async (t) => {
  t.equal(await shrink("some text with an X and a Y in it", async (text) => /X.*Y/.test(text)), "XY");
});
