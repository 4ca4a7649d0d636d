import { execFileSync } from "node:child_process";
import { closeSync, constants, openSync, readFileSync } from "node:fs";
import { Socket } from "node:net";
import { join } from "node:path";
import * as consumers from "node:stream/consumers";
import t from "tap";
import { LogSink } from "#lib/base/log-sink";
import { ROOT, temporaryDirectory } from "../../testkit/files.js";
import { Program } from "../../testkit/processes.js";
import { eventually, DEFAULT_TIMEOUT } from "../../testkit/waiting.js";

const line = (number) => `${number} ${"é".repeat(number % 97 === 0 ? 3000 : 50)}\n`;

function namedPipe() {
  const path = join(temporaryDirectory(), "pipe");
  execFileSync("mkfifo", [path]);
  const reader = openSync(path, constants.O_RDONLY | constants.O_NONBLOCK);
  return { reader, writer: openSync(path, "w") };
}

t.test("writes a file in order", async (t) => {
  const file = join(temporaryDirectory(), "log");
  const sink = new LogSink(openSync(file, "a"), t.fail);
  const lines = Array.from({ length: 1000 }, (_, number) => line(number));
  for (const text of lines) sink.write(text);
  t.equal(await sink.flush(DEFAULT_TIMEOUT), true);
  t.equal(readFileSync(file, "utf8"), lines.join(""));
});

t.test("closing gives up on a reader that has stalled, and accounts for what it never took", async (t) => {
  const { reader, writer } = namedPipe();
  const troubles = [];
  const sink = new LogSink(writer, (trouble) => troubles.push(trouble));
  for (let number = 0; number < 2000; number++) sink.write(`${"x".repeat(99)}\n`);
  await sink.close(10);
  await eventually(() => troubles.length > 0, "the report");
  const taken = await consumers.text(new Socket({ fd: reader, writable: false }));
  t.strictSame(troubles, [{ dropped: 2000 - taken.length / 100, cause: "slow reader" }]);
});

t.test("drops whole lines for a slow reader, accounts for each, and recovers", async (t) => {
  const { reader, writer } = namedPipe();
  const troubles = [];
  const sink = new LogSink(writer, (trouble) => troubles.push(trouble), { queue: 200_000, reportEvery: 20 });
  for (let number = 0; number < 5000; number++) sink.write(line(number));
  t.strictSame(troubles, [{ dropped: 1, cause: "slow reader" }], "one report, not one for each line");
  t.equal(await sink.flush(10), false);

  let text = "";
  const input = new Socket({ fd: reader, writable: false }).setEncoding("utf8").on("data", (data) => (text += data));
  t.teardown(() => input.destroy());
  t.equal(await sink.flush(DEFAULT_TIMEOUT), true);
  sink.write(line(5000));
  await eventually(() => text.endsWith(line(5000)) && troubles.length === 2, "the last line and the second report");
  const received = text.split(/(?<=\n)/);
  t.ok(received.every((one) => one === line(parseInt(one))));
  t.equal(received.length + troubles[0].dropped + troubles[1].dropped, 5001);
});

t.test("names a full disk, and a reader that has gone", async (t) => {
  const { reader, writer } = namedPipe();
  closeSync(reader);
  for (const [cause, fd] of Object.entries({ ENOSPC: openSync("/dev/full", "w"), EPIPE: writer })) {
    const trouble = new Promise((resolve) => new LogSink(fd, resolve).write("a\n"));
    t.strictSame(await trouble, { dropped: 0, cause });
  }
});

t.test("a disk that fills in the middle of a line tears neither it nor another writer's", async (t) => {
  const file = join(temporaryDirectory(), "log");
  const script = `
    import { execFileSync } from "node:child_process";
    import { appendFileSync, openSync } from "node:fs";
    import { LogSink } from "#lib/base/log-sink";
    const limit = (bytes) => execFileSync("prlimit", ["--pid", String(process.pid), "--fsize=" + bytes + ":"]);
    limit(20);
    const sink = new LogSink(openSync(process.argv[1], "a"), () => {
      limit("unlimited");
      appendFileSync(process.argv[1], '"another"\\n');
    });
    sink.write('"the first"\\n"the second"\\n"the third"\\n');
    await sink.flush(${DEFAULT_TIMEOUT});`;
  const program = new Program(process.execPath, ["--input-type=module", "-e", script, file], { cwd: ROOT });
  t.teardown(() => program.close());
  t.has(await program.exited(), { code: 0, stderr: "" });
  const lines = readFileSync(file, "utf8").trimEnd().split("\n");
  t.strictSame(
    lines.map((text) => JSON.parse(text)),
    ["the first", "another", "the second", "the third"],
  );
});

t.test("a stuck log keeps no process from exiting, even after a child has reset the descriptor", async (t) => {
  const script = `
    import { spawnSync } from "node:child_process";
    import { LogSink } from "#lib/base/log-sink";
    const sink = new LogSink(1, () => {});
    spawnSync("true", { stdio: "inherit" });
    sink.write("a line\\n".repeat(100_000));
    process.exit((await sink.flush(50)) ? 1 : 7);`;
  const stdout = namedPipe().writer;
  const program = new Program(process.execPath, ["--input-type=module", "-e", script], { cwd: ROOT, stdout });
  t.teardown(() => program.close());
  t.match(await program.exited(), { code: 7 });
});
