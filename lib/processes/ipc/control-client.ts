import { once } from "node:events";
import { connect, type Socket } from "node:net";
import { resolve } from "node:path";
import { codeOf, OperatorError, messageOf } from "../../base/errors.js";
import { parseJson } from "../../base/json.js";
import { MB, type Progress } from "../../base/progress.js";
import type { TailBatch } from "../../observe/request-feed.js";
import {
  CONTROL_PROTOCOL,
  type ControlCalls,
  type ControlCommand,
  type ControlReply,
  type ProgressLine,
} from "./control-messages.js";
import { CONTROL_SOCKET, socketPath, SYSTEM_STATE_DIR, userStateDir } from "../../config/state-dir.js";

/**
 * Longer than the master ever waits with no progress, and than the keeper's longest pause before it starts another
 * master.
 */
export const SILENCE_MS = 30_000;

export class NotRunning extends OperatorError {}
export class NoAnswer extends OperatorError {}

const AGAIN = Symbol("ask the next master");

/** Talks to a running router. Each call makes its own connection, so a client outlasts restarts. Throws `OperatorError`. */
export class ControlClient {
  private readonly directories: string[];

  /** Without `stateDir`, looks in the user's state directory and then in the system's. */
  constructor(
    stateDir?: string,
    protected readonly onProgress?: (progress: Progress) => void,
  ) {
    this.directories = stateDir === undefined ? [userStateDir(), SYSTEM_STATE_DIR] : [resolve(stateDir)];
  }

  async call<C extends Exclude<ControlCommand, "stop" | "tail">>(
    command: C,
    request: ControlCalls[C]["request"],
  ): Promise<ControlCalls[C]["result"]> {
    const reply = await exchange(await this.connect(), { command, ...request }, this.onProgress);
    if (reply === AGAIN) return this.call(command, request);
    if (reply === null) throw new NoAnswer("the router closed the connection without an answer\nTry again.");
    return reply.result as ControlCalls[C]["result"];
  }

  /** Ends when the master does. It reads no faster than it is read. */
  async *tail(request: ControlCalls["tail"]["request"]): AsyncGenerator<TailBatch> {
    const socket = await this.connect();
    socket.setTimeout(SILENCE_MS, () => socket.destroy(silence()));
    send(socket, { command: "tail", ...request });
    for await (const line of linesOf(socket)) {
      socket.setTimeout(0);
      const message = JSON.parse(line) as ControlReply<TailBatch> | TailBatch;
      if ("error" in message && message.again) return;
      if ("error" in message) throw new OperatorError(message.error, message.status);
      yield "result" in message ? message.result : message;
    }
  }

  /** Returns when the router is gone. */
  async stop(): Promise<void> {
    let socket = await this.connect();
    // With no answer, either the router was in its last moment or its master died: another try tells which.
    for (;;) {
      const reply = await exchange(socket, { command: "stop" }, this.onProgress);
      if (reply !== null && reply !== AGAIN) return;
      try {
        socket = await this.connect();
      } catch (error) {
        if (error instanceof NotRunning) return;
        throw error;
      }
    }
  }

  private async connect(): Promise<Socket> {
    for (const directory of this.directories) {
      try {
        const socket = connect(socketPath(directory, CONTROL_SOCKET));
        await once(socket, "connect");
        return socket;
      } catch (error) {
        const code = codeOf(error);
        if (code === "ENOENT" || code === "ENOTDIR" || code === "ECONNREFUSED") continue;
        if (code !== "EACCES") throw new OperatorError(`cannot reach the router in ${directory}: ${messageOf(error)}`);
        throw new OperatorError(
          `no permission to control the router in ${directory}\nRun this as its user, or join its control group.`,
        );
      }
    }
    throw new NotRunning(
      `no router is running: looked in ${this.directories.join(" and ")}\n` +
        "Start one with `router2g start`, or name its directory with --state-dir.",
    );
  }
}

/** Settles when the connection closes: null if no whole reply came. */
function exchange(
  socket: Socket,
  request: object,
  onProgress?: (progress: Progress) => void,
): Promise<{ result: unknown } | typeof AGAIN | null> {
  return new Promise((settle, reject) => {
    let reply: ControlReply | undefined;
    let pieces: Buffer[] = [];
    function onLine(): void {
      const message = parseJson(Buffer.concat(pieces).toString()) as ControlReply | ProgressLine | undefined;
      pieces = [];
      if (message && "progress" in message) return onProgress?.(message.progress);
      reply ??= message;
      socket.setTimeout(0);
    }
    socket.setTimeout(SILENCE_MS, () => {
      reject(silence());
      socket.destroy();
    });
    socket.on("data", (chunk: Buffer) => {
      for (let end; (end = chunk.indexOf(0x0a)) !== -1; chunk = chunk.subarray(end + 1)) {
        pieces.push(chunk.subarray(0, end));
        onLine();
      }
      pieces.push(chunk);
      if (socket.bytesRead >= MB) onProgress?.({ step: "reading the answer", done: socket.bytesRead / MB, unit: "MB" });
    });
    socket.on("error", () => {});
    socket.on("close", () => {
      if (!reply) settle(null);
      else if (!("error" in reply)) settle(reply);
      else if (reply.again) settle(AGAIN);
      else reject(new OperatorError(reply.error, reply.status));
    });
    send(socket, { ...request, progress: onProgress && true });
  });
}

function send(socket: Socket, request: object): void {
  socket.write(JSON.stringify({ protocol: CONTROL_PROTOCOL, ...request }) + "\n");
}

function silence(): OperatorError {
  return new OperatorError(`the router did not answer within ${SILENCE_MS / 1000} s\nSee its log.`);
}

/** Whole lines only. A reset is an end like any other. */
async function* linesOf(socket: Socket): AsyncGenerator<string> {
  let rest = "";
  try {
    for await (const piece of socket.setEncoding("utf8") as AsyncIterable<string>) {
      const lines = piece.split("\n");
      lines[0] = rest + lines[0];
      rest = lines.pop() as string;
      yield* lines;
    }
  } catch (error) {
    if (codeOf(error) !== "ECONNRESET" && codeOf(error) !== "EPIPE") throw error;
  }
}
