import assert from "node:assert/strict";
import { setImmediate as nextTurn } from "node:timers/promises";
import t from "tap";
import { latch } from "#lib/base/waiting";
import { TableSender } from "#lib/processes/master/workers/table-sender";

const NEVER = 2 ** 30;

function senderOf(batches, stallMs = NEVER) {
  const seen = { read: 0 };
  function* table() {
    for (let batch = 0; batch < batches; batch++) {
      seen.read++;
      yield [batch];
    }
  }
  const sender = new TableSender(table, stallMs);
  return { seen, add: (reader, areMoreComing) => sender.add(reader, areMoreComing, reader.whole.open) };
}

/** One that stops after the batch `stopsAt`, until `resumed` is opened. */
function makeReader(stopsAt) {
  const reader = { isConnected: true, got: [], whole: latch(), stopped: latch(), resumed: latch() };
  reader.deliver = async ({ json }) => {
    reader.got.push(...JSON.parse(json));
    if (reader.got.at(-1) !== stopsAt) return;
    reader.stopped.open();
    await reader.resumed.opened;
  };
  return reader;
}

t.test("the table is read no faster than a worker takes it", async () => {
  const { add, seen } = senderOf(5);
  const reader = makeReader(1);
  add(reader, false);
  await reader.stopped.opened;
  for (let turn = 0; turn < 10; turn++) await nextTurn();
  assert.equal(seen.read, 2);
  reader.resumed.open();
  await reader.whole.opened;
  assert.deepEqual(reader.got, [0, 1, 2, 3, 4]);
});

t.test("workers that start together share a pass, but none waits for that over a small table", async () => {
  const { add, seen } = senderOf(20);
  const readers = [makeReader(), makeReader(), makeReader()];
  readers.forEach((reader, index) => add(reader, index < 2));
  await Promise.all(readers.map(({ whole }) => whole.opened));
  assert(seen.read < 40 && readers.every(({ got }) => got.length === 20));

  const first = makeReader();
  senderOf(1).add(first, true);
  assert.deepEqual(first.got, [0]);
});

t.test("a worker that stalls or dies holds up no other, and one that comes back gets it all", async () => {
  const { add } = senderOf(3, 1);
  const [stalling, dying, sound] = [makeReader(1), makeReader(), makeReader()];
  dying.isConnected = false;
  for (const reader of [stalling, dying, sound]) add(reader, reader !== sound);
  await sound.whole.opened;
  stalling.resumed.open();
  await stalling.whole.opened;
  assert.deepEqual([sound.got, dying.got, stalling.got], [[0, 1, 2], [0], [0, 1, 0, 1, 2]]);
});
