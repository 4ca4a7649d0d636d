import { Server, type Socket } from "node:net";
import { pipeline } from "node:stream/promises";
import { OperatorError, messageOf, UsageError } from "../../base/errors.js";
import { parseJson } from "../../base/json.js";
import { onProgress } from "../../base/progress.js";
import { within } from "../../base/waiting.js";
import { CONTROL_PROTOCOL, type ControlReply, type ControlRequest, progressNotice } from "./control-messages.js";

const MAX_REQUEST = 4 * 1024 * 1024;
const SILENCE_MS = 30_000;
const LAST_ANSWERS_MS = 500;

/** The keeper has been sent the connection, and will reply. */
export const HANDED_ON = Symbol("handed on");

/** The JSON of the result, whole or in pieces; or what writes the reply itself, and more until the client leaves. */
export type ControlAnswer = string | AsyncIterable<string> | ((connection: Socket) => Promise<void>) | typeof HANDED_ON;

export interface ControlHost {
  answer(request: Exclude<ControlRequest, { command: "stop" }>, connection: Socket): Promise<ControlAnswer>;
  /** Takes over the connection, which has had its reply. */
  stop(connection: Socket, wantsProgress: boolean): void;
}

export class ControlServer extends Server {
  /** Connections whose reply has not begun, each with a promise that settles once it is written. */
  private readonly unanswered = new Map<Socket, Promise<void>>();
  private readonly streaming = new Set<Socket>();
  /** Each settles when a reply that has begun is complete. */
  private readonly replies = new Set<Promise<void>>();

  constructor(private readonly host: ControlHost) {
    super({ allowHalfOpen: true });
    this.on("connection", (socket) => {
      socket.on("error", () => {}).setTimeout(SILENCE_MS, () => socket.destroy());
      socket.on("close", () => [this.unanswered, this.streaming].forEach((sockets) => sockets.delete(socket)));
      this.unanswered.set(
        socket,
        this.serve(socket).catch((error: unknown) => {
          const status = error instanceof OperatorError ? error.status : 1;
          this.refuse(socket, { error: messageOf(error), status });
        }),
      );
    });
  }

  /** Stops accepting commands. Those that do not finish soon are told to retry with the next master. */
  async yield(): Promise<void> {
    this.close();
    await within(LAST_ANSWERS_MS, Promise.all(this.unanswered.values()));
    for (const socket of this.unanswered.keys()) {
      this.refuse(socket, { error: "the router has been upgraded meanwhile\nTry again.", status: 1, again: true });
    }
    for (const socket of this.streaming) socket.end(() => socket.destroy());
  }

  /** Settles when the replies that have begun are complete, or their readers have stalled. */
  async replied(): Promise<void> {
    await Promise.allSettled(this.replies);
  }

  private refuse(socket: Socket, reply: ControlReply): void {
    this.unanswered.delete(socket);
    if (socket.writable) socket.end(JSON.stringify(reply) + "\n");
  }

  private async serve(socket: Socket): Promise<void> {
    const request = parseRequest(await readLine(socket));
    if (!this.unanswered.has(socket) && !socket.destroyed) return;
    if (request.command === "stop") {
      this.unanswered.delete(socket);
      socket.setTimeout(0).write('{"result":{}}\n', () => this.host.stop(socket, request.progress === true));
      return;
    }
    const stopNotices = onProgress((progress) => {
      if (socket.writable) socket.write(progressNotice(progress, request.progress));
    });
    const result = await this.host.answer(request, socket).finally(stopNotices);
    if (!this.unanswered.delete(socket) || result === HANDED_ON) return;
    if (typeof result === "function") {
      if (socket.readableEnded) return void socket.destroy();
      this.streaming.add(socket);
      return result(socket.setTimeout(0).on("end", () => socket.destroy()));
    }
    const reply = pipeline(async function* () {
      yield '{"result":';
      yield* typeof result === "string" ? [result] : result;
      yield "}\n";
    }, socket);
    this.replies.add(reply);
    await reply.finally(() => this.replies.delete(reply));
  }
}

function readLine(socket: Socket): Promise<string> {
  return new Promise((resolve, reject) => {
    let text = "";
    const onData = (piece: string): void => {
      text += piece;
      if (text.length > MAX_REQUEST) reject(new UsageError(`the request is over the limit of ${MAX_REQUEST} bytes`));
      else if (piece.includes("\n")) resolve(text.slice(0, text.indexOf("\n")));
      else return;
      socket.off("data", onData);
    };
    socket.setEncoding("utf8").on("data", onData);
    socket.on("end", () => resolve(text));
  });
}

function parseRequest(line: string): ControlRequest {
  const request = parseJson(line) as { protocol?: unknown } | null | undefined;
  if (typeof request?.protocol !== "number") throw new UsageError("this is not a request of router2g's");
  if (request.protocol !== CONTROL_PROTOCOL) {
    throw new OperatorError("this command and the running router are of different releases\nUse the router's own.");
  }
  return request as ControlRequest;
}
