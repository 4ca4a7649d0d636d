import { setImmediate as nextTurn } from "node:timers/promises";
import t from "tap";
import { Inbox } from "#lib/processes/worker/inbox";

/** Each message takes a millisecond of a made-up clock. */
function receive(t, count, isServing) {
  const done = [];
  t.capture(performance, "now", () => done.length);
  const inbox = new Inbox(() => isServing);
  for (let message = 0; message < count; message++) inbox.add(() => done.push(message));
  return done;
}

t.test("a worker that serves takes slow messages one a turn, in order", async (t) => {
  const done = receive(t, 3, true);
  for (const expected of [[0], [0, 1], [0, 1, 2]]) {
    t.same(done, expected);
    await nextTurn();
  }
});

t.test("one that does not serve yet takes them as they come", async (t) => {
  t.same(receive(t, 3, false), [0, 1, 2]);
});

t.test("no more than a bounded number wait", async (t) => {
  t.equal(receive(t, 2000, true).length, 1500);
});
