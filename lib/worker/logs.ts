import { openSync } from "node:fs";
import type { AccessLogTarget } from "../ipc/worker-messages.js";
import { AccessLog } from "../observe/access-log.js";
import { LogSink } from "../observe/log-sink.js";
import { MasterLine } from "./master-line.js";

const STDOUT = 1;
const LAST_FLUSH_MS = 1000;

/** Where a worker's lines go. */
export class Logs {
  readonly master = new MasterLine((lines) => (this.stdout ??= new LogSink(STDOUT, () => {})).write(lines));
  private access: AccessLog | null = null;
  private stdout: LogSink | null = null;
  private file: LogSink | null = null;

  openAccessLog(target: AccessLogTarget): AccessLog | null {
    if (target.to === "off") return null;
    if (target.to === "stdout") return (this.access = new AccessLog((lines) => this.master.sendAccessLines(lines)));
    const file = new LogSink(openSync(target.file, "a", 0o640), ({ dropped, cause }) => {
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
