import type { Writable } from "node:stream";
import { UsageError } from "../../../base/errors.js";
import type { ControlCalls } from "../../ipc/control-messages.js";
import type { TailBatch } from "../../../observe/request-feed.js";
import type { Workers } from "../workers/workers.js";

/** A reader that is further behind than this misses requests, and is told how many. */
const MAX_UNSENT = 256 * 1024;

/** Replies once every worker feeds the tail, and then writes a line for each batch until `reader` closes. */
export async function serveTail(
  reader: Writable,
  { filter: given, since }: ControlCalls["tail"]["request"],
  workers: Pick<Workers, "requests" | "sync">,
): Promise<void> {
  if (reader.destroyed) return;
  const { uri, route, requestId, errors } = given;
  // Validate the filter here, since every worker will run it on every request.
  if (![uri, route, requestId].every((part) => part === undefined || typeof part === "string")) {
    throw new UsageError("this is not a filter of router2g's");
  }
  const filter = { uri, route, requestId, errors };
  let isLive = false;
  let skipped = 0;
  const send = ({ events, left_out }: TailBatch): void => {
    if (reader.writableLength > MAX_UNSENT) return void (skipped += events.length + left_out);
    reader.write(`${JSON.stringify({ events, left_out: left_out + skipped })}\n`);
    skipped = 0;
  };
  // Failures from before the reply are in the history, and so none is sent twice.
  reader.on(
    "close",
    workers.requests.tail(filter, (batch) => isLive && send(batch)),
  );
  reader.on("drain", () => skipped > 0 && send({ events: [], left_out: 0 }));
  await workers.sync();
  const events = since === undefined ? [] : workers.requests.failures({ ...filter, since }).reverse();
  reader.write(`${JSON.stringify({ result: { events, left_out: 0 } })}\n`);
  isLive = true;
}
