import type { Socket } from "node:net";
import { progressNotice } from "../../ipc/control-messages.js";
import type { Caller } from "./command.js";

/** A client of the control socket may close its side and still wait, so one that has gone is noticed at a write. */
export function socketCaller(connection: Socket, wantsProgress?: boolean): Caller {
  const gone = new AbortController();
  if (connection.destroyed) gone.abort();
  else connection.once("close", () => gone.abort());
  return {
    progress: (progress) => void (connection.writable && connection.write(progressNotice(progress, wantsProgress))),
    signal: gone.signal,
    isRemote: false,
  };
}
