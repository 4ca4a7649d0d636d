import { execFile } from "node:child_process";
import { promisify } from "node:util";
import t from "tap";
import { ROOT } from "../../scripts/project.js";

const PROGRAM = `
  import { setTimeout as sleep } from "node:timers/promises";
  import { getHeapSpaceStatistics } from "node:v8";
  import { releaseMemoryWhenQuiet } from "#lib/processes/ipc/release-memory";

  const youngMB = () => getHeapSpaceStatistics().find((space) => space.space_name === "new_space").space_size / 2 ** 20;
  const recent = [];
  while (youngMB() < 8) for (let count = 0; count < 10_000; count++) recent[count] = { count };
  releaseMemoryWhenQuiet();
  for (let seconds = 0; seconds < 60 && youngMB() > 2; seconds++) await sleep(1000);
  console.log(youngMB());`;

t.setTimeout(120_000);

t.test("a process that has gone quiet gives back its young generation", async (t) => {
  // V8's own reducer would do it too, but it runs only after the old generation has grown.
  const args = ["--no-memory-reducer", "--input-type=module", "--eval", PROGRAM];
  const { stdout } = await promisify(execFile)(process.execPath, args, { cwd: ROOT });
  t.ok(Number(stdout) <= 2, `${stdout.trim()} MB`);
});
