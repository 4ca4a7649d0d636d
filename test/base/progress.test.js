import { once } from "node:events";
import { connect } from "node:net";
import { text } from "node:stream/consumers";
import t from "tap";
import { reportProgress, showLongSteps } from "#lib/base/progress";
import { latch, unlessStalled } from "#lib/base/waiting";
import { CONTROL_SOCKET, socketPath } from "#lib/config/state-dir";
import { ControlClient } from "#lib/processes/ipc/control-client";
import { ControlServer } from "#lib/processes/ipc/control-server";
import { temporaryDirectory } from "../../testkit/files.js";

t.test("a step is shown once it has taken two seconds, and then each second", async (t) => {
  const lines = [];
  let now = 0;
  const show = showLongSteps(
    (line) => lines.push(line),
    () => now,
  );
  for (; now <= 3500; now += 500) {
    show({ step: "loading", done: now * 100, total: 1_000_000 });
    if (now >= 1000 && now < 3000) show({ step: "a short one", done: now });
  }
  show({ step: "loading", done: 1.6, unit: "MB" });
  t.strictSame(lines, ["loading: 200,000 of 1,000,000", "loading: 300,000 of 1,000,000", "loading: 2 MB"]);
});

t.test("a wait goes on while its work moves, and ends when that stands still", async (t) => {
  const { opened, open } = latch();
  let position = 0;
  t.equal(await unlessStalled(1, opened, () => (position < 20 ? position++ : position)), false);
  t.equal(position, 20);
  t.equal(await unlessStalled(1, opened, () => (position === 40 && open(), position++)), true);
});

t.test("a command that waits hears of progress, and one that did not ask gets only spaces", async (t) => {
  const directory = temporaryDirectory();
  const path = socketPath(directory, CONTROL_SOCKET);
  const answer = async ({ step }) => {
    for (let done = 1; done <= 2; done++) reportProgress(`${step} ${done}`, done, 2);
    return '"whole"';
  };
  const server = new ControlServer({ answer }).listen(path);
  t.teardown(() => server.close());
  await once(server, "listening");

  const heard = [];
  const client = new ControlClient(directory, (progress) => heard.push(progress));
  t.equal(await client.call("reload", { step: "asked" }), "whole");
  t.strictSame(
    heard,
    [1, 2].map((done) => ({ step: `asked ${done}`, done, total: 2 })),
  );
  const plain = connect(path).end('{"protocol":1,"command":"reload","step":"plain"}\n');
  t.equal(await text(plain), '  {"result":"whole"}\n');
});
