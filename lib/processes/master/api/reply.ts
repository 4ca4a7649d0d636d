import type { ServerResponse } from "node:http";
import { pipeline } from "node:stream/promises";
import { messageOf, OperatorError } from "../../../base/errors.js";
import type { Progress } from "../../../base/progress.js";
import { JSON_LINES, progressNotice } from "../../ipc/control-messages.js";
import { HttpError, httpStatusOf } from "./errors.js";
import type { Outcome } from "./operation.js";

const ALWAYS = { "Cache-Control": "no-store", "X-Content-Type-Options": "nosniff" };
const STALL_TIMEOUT_MS = 60_000;

/**
 * The answer to one call: its result as JSON, or for a client that asks for them, the lines of the control socket. The
 * head waits for the first line, so that a call which fails at once has its own status either way.
 */
export class Reply {
  private isBegun = false;
  private readonly wantsLines: boolean;

  constructor(private readonly response: ServerResponse) {
    this.wantsLines = response.req.headers.accept?.includes(JSON_LINES) === true;
  }

  progress(progress: Progress): void {
    if (!this.wantsLines || this.isBegun || this.response.writableNeedDrain) return;
    this.writeHead(200);
    this.response.write(progressNotice(progress, true));
  }

  async succeed({ json, etag }: Outcome): Promise<void> {
    if (!this.begin(200, etag === undefined ? {} : { ETag: etag })) return;
    const [before, after] = this.wantsLines ? ['{"result":', "}\n"] : ["", "\n"];
    if (typeof json === "string") return void this.response.end(before + json + after);
    await pipeline(async function* () {
      yield before;
      yield* json;
      yield after;
    }, this.response).catch(() => this.response.destroy());
  }

  fail(error: unknown): void {
    const httpStatus = httpStatusOf(error);
    const again = httpStatus === 503 || undefined;
    if (!this.begin(httpStatus, error instanceof HttpError ? error.fields : {})) return;
    const status = error instanceof OperatorError ? error.status : 1;
    this.response.end(`${JSON.stringify({ error: messageOf(error), ...(this.wantsLines && { status, again }) })}\n`);
  }

  private begin(status: number, fields: Record<string, string>): boolean {
    if (this.isBegun) return false;
    this.isBegun = true;
    this.writeHead(status, fields);
    this.response.setTimeout(STALL_TIMEOUT_MS);
    return true;
  }

  private writeHead(status: number, fields: Record<string, string> = {}): void {
    if (this.response.headersSent) return;
    const type = this.wantsLines ? JSON_LINES : "application/json";
    this.response.writeHead(status, { ...ALWAYS, "Content-Type": type, ...fields });
  }
}
