import { constants, openSync } from "node:fs";
import type { AccessLogTarget } from "../ipc/worker-messages.js";
import { AccessLog } from "../observe/access-log.js";
import { LogSink } from "../observe/log-sink.js";
import { Output } from "../observe/output.js";
import { MasterLine } from "./master-line.js";

/** Without O_NONBLOCK, a named pipe that nobody reads would hold the worker for good. */
const APPEND = constants.O_WRONLY | constants.O_APPEND | constants.O_CREAT | constants.O_NONBLOCK;
const LAST_FLUSH_MS = 1000;

/** Where a worker's lines go. */
export class Logs {
  readonly master = new MasterLine((lines) => (this.stdout ??= new Output()).write(lines));
  private access: AccessLog | null = null;
  private stdout: Output | null = null;
  private file: LogSink | null = null;

  openAccessLog(target: AccessLogTarget): AccessLog | null {
    if (target.to === "off") return null;
    if (target.to === "stdout") return (this.access = new AccessLog((lines) => this.master.sendAccessLines(lines)));
    const file = new LogSink(openSync(target.file, APPEND, 0o640), ({ dropped, cause }) => {
      this.master.complain("warn", "the access log cannot be written", { file: target.file, dropped, cause });
    });
    this.file = file;
    return (this.access = new AccessLog((lines) => file.write(lines)));
  }

  async flush(): Promise<void> {
    this.access?.flush();
    await Promise.all([this.file?.flush(LAST_FLUSH_MS), this.stdout?.flush(LAST_FLUSH_MS)]);
  }
}
