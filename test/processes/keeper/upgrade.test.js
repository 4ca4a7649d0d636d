import { mock } from "node:test";
import t from "tap";
import { Upgrade } from "#lib/processes/keeper/upgrade";

const progress = { step: "loading", done: 1, total: 2 };

/** Runs `steps` with timers that only it moves. */
function withUpgrade(wantsProgress, steps) {
  const events = [];
  const note = (event) => () => events.push(event);
  const generation = () => ({ masterAlive: true, send() {}, killMaster: note("killed"), extendDeadline() {} });
  const [old, next] = [generation(), generation()];
  const connection = { text: "", on: () => connection, end() {}, write: (text) => (connection.text += text) };
  mock.timers.enable({ apis: ["setTimeout", "setInterval"] });
  try {
    const listeners = { overdue: note("overdue"), done: note("done") };
    const upgrade = new Upgrade(old, next, {}, { connection, wantsProgress }, listeners);
    steps({ upgrade, old, next, events, connection });
  } finally {
    mock.timers.reset();
  }
}

const STEPS = [
  { name: "starting", limit: 60_000, awaited: "next", ending: "overdue" },
  { name: "yielding", limit: 15_000, awaited: "old", ending: "killed" },
  { name: "taking over", limit: 60_000, awaited: "next", ending: "overdue" },
  { name: "handing over", limit: 60_000, awaited: "old", ending: "done" },
];

t.test("each step lasts while the master that it waits for makes progress, and no longer", async (t) => {
  for (const [index, { name, limit, awaited, ending }] of STEPS.entries()) {
    withUpgrade(false, ({ upgrade, events, ...generations }) => {
      for (const move of ["onTakeOver", "onYielded", "onReady"].slice(0, index)) upgrade[move]();
      for (let round = 0; round < 10; round++) {
        mock.timers.tick(limit - 1);
        upgrade.onProgress(generations[awaited], progress);
      }
      mock.timers.tick(limit - 1);
      t.strictSame([upgrade.step, events], [name, []]);
      upgrade.onProgress(generations[awaited === "old" ? "next" : "old"], progress);
      mock.timers.tick(1);
      t.strictSame(events, [ending], name);
    });
  }
});

t.test("only a command that asked for progress is sent more than spaces", async (t) => {
  for (const wantsProgress of [true, undefined]) {
    withUpgrade(wantsProgress, ({ upgrade, next, connection }) => {
      upgrade.onProgress(next, progress);
      t.equal(connection.text, wantsProgress ? `${JSON.stringify({ progress })}\n` : " ");
    });
  }
});
