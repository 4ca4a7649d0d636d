// The other end of the load. It checks all that it is sent, and does what the plan in each request's query asks.
import { setTimeout as delay } from "node:timers/promises";
import { ABNORMAL_CLOSURE, closeCodeOf, FrameReader, FrameWriter, OPCODE, switchingProtocols } from "../frames.js";
import { formatHead } from "../messages.js";
import { resetSocket } from "../wire.js";
import { BodyCheck, downloadOf, uploadOf } from "./content.js";
import { DEFLATE, MessageCheck } from "./messages.js";
import { addOne } from "./outcomes.js";
import { SplitWriter } from "./split-writer.js";
import { BLOCKED_MS, SLOW_READ_MS } from "./websockets.js";

/** Options for a server, so that the proxy alone decides when a connection has been idle too long. */
export const NO_TIMEOUTS = { keepAliveTimeout: 0, headersTimeout: 0, requestTimeout: 0, noDelay: true };

/** @typedef {import("node:http").IncomingMessage} Request */
/** @typedef {import("node:http").ServerResponse} Response */

/** @type {(target: string) => object | null} */
const planOf = (target) => JSON.parse(new URL(target, "http://app").searchParams.get("plan"));

/** It never sends the first close frame, so a close that a client did not plan is the proxy's work. */
export class CheckingApp {
  /** Of its WebSockets. `blocked` counts those whose echoes have filled the way to a slow client. */
  counts = { open: 0, messages: 0, bytes: 0, blocked: 0 };
  /** @type {Record<number, number>} by code, but for those that their clients planned */
  closes = {};
  /** Whether it still reads slowly where a plan asks it to. */
  readsSlowly = true;
  /** For each WebSocket whose client will ask: how many messages had come when it closed. */
  #heard = new Map();
  #name;
  #onWrong;

  /**
   * @param {string} name for the field `X-App`
   * @param {(id: number, problem: string) => void} onWrong
   */
  constructor(name, onWrong) {
    this.#name = name;
    this.#onWrong = onWrong;
  }

  /** @type {<Server extends import("node:events").EventEmitter>(server: Server) => Server} */
  serve(server) {
    return server.on("request", this.#onRequest.bind(this)).on("upgrade", this.#onUpgrade.bind(this));
  }

  /** @type {(id: number, check: () => void) => boolean} */
  #passes(id, check) {
    try {
      check();
      return true;
    } catch (error) {
      this.#onWrong(id, error.message);
      return false;
    }
  }

  /** @type {(request: Request, response: Response) => void} */
  #onRequest(request, response) {
    const plan = planOf(request.url);
    // A probe of whether it is up.
    if (!plan) return void response.end();
    if (request.url.startsWith("/heard")) return void this.#tellHeard(plan.id, response);
    if (request.url.startsWith("/fail")) return void response.writeHead(500, { "Content-Length": 0 }).end();
    const upload = new BodyCheck(uploadOf(plan.id, plan.up));
    request.on("data", (piece) => this.#passes(plan.id, () => upload.add(piece)) || request.destroy());
    request.on("error", () => {});
    request.on("end", () => {
      // `node:http2` ends a request that was reset.
      if (request.stream?.rstCode || request.aborted) return;
      if (this.#passes(plan.id, () => upload.end())) void this.#respond(plan, request, response);
      else request.destroy();
    });
  }

  /** @type {(id: number, response: Response) => Promise<void>} */
  async #tellHeard(id, response) {
    response.statusCode = this.#heard.has(id) ? 200 : 404;
    response.end(String(await this.#heard.get(id)));
    this.#heard.delete(id);
  }

  /** @type {(plan: import("./requests.js").Plan, request: Request, response: Response) => Promise<void>} */
  async #respond({ id, down, framing, pause, ending }, { socket, stream }, response) {
    const abort = () => (stream ? stream.destroy(new Error("as asked")) : resetSocket(socket));
    if (ending === "app resets unanswered") return abort();

    const body = downloadOf(id, down);
    const fields = { "X-App": this.#name, "X-Visit": id, ...(framing === "sized" && { "Content-Length": down }) };
    const sink = framing === "close" ? socket : response;
    if (sink === socket) socket.write(formatHead("HTTP/1.1 200 OK", { ...fields, Connection: "close" }));
    else response.writeHead(200, fields);
    sink.write(body.subarray(0, down >> 1));
    if (pause > 0) await delay(pause);
    if (ending === "app resets") abort();
    else if (ending === "app half-closes") socket.end();
    else sink.end(body.subarray(down >> 1));
  }

  /** @type {(request: Request, socket: import("node:net").Socket, early: Buffer) => void} */
  #onUpgrade(request, socket, early) {
    const plan = planOf(request.url);
    const fields = new Headers(request.headers);
    const agreed = fields.get("sec-websocket-extensions") === DEFLATE ? DEFLATE : undefined;
    const answer = { "X-App": this.#name, "X-Visit": plan.id, "Sec-WebSocket-Extensions": agreed };
    socket.allowHalfOpen = true;
    socket.write(switchingProtocols({ fields }, answer));
    this.#echo(plan.pause > 0 ? new SplitWriter(socket, plan.pause) : socket, plan, early);
  }

  /**
   * Checks each message and echoes it. A text frame names an ending that the app is to make.
   * @type {(socket: import("node:stream").Duplex, plan: import("./websockets.js").Plan, early: Buffer) => void}
   */
  #echo(socket, { id, ending, isCompressed, slowReader }, early) {
    const messages = new MessageCheck(id, isCompressed, this.counts);
    const echoes = new FrameWriter("app");
    let order;
    let closeCode = ABNORMAL_CLOSURE;
    let hasBlocked = false;
    const reader = new FrameReader("app", (opcode, isFinal, bytes, start, end) => {
      if (opcode === OPCODE.text) return void (order = bytes.toString("latin1", start, end));
      if (opcode === OPCODE.close) [order, closeCode] = ["app half-closes", closeCodeOf(bytes.subarray(start, end))];
      else messages.addFrame(opcode, isFinal, bytes, start, end);
      echoes.add(opcode, isFinal, bytes, start, end);
    });
    const noteBlock = () => {
      if (slowReader === "client" && !hasBlocked) this.counts.blocked++;
      hasBlocked = true;
    };
    const awaitDrain = () => {
      const timer = setTimeout(noteBlock, BLOCKED_MS);
      socket.pause().once("drain", () => (clearTimeout(timer), socket.resume()));
    };
    const onData = (piece) => {
      if (!this.#passes(id, () => reader.add(piece))) return socket.destroy();
      const bytes = echoes.take();
      if (socket.writableEnded) return;
      if (order === "app resets") resetSocket(socket);
      // Once it has ended no `drain` comes, and over TLS a write can deliver the piece that ends it.
      else if (order === "app half-closes") socket.end(bytes);
      else if (bytes.length > 0 && !socket.write(bytes) && !socket.writableEnded) awaitDrain();
      else if (slowReader === "app" && this.readsSlowly) setTimeout(socket.pause().resume.bind(socket), SLOW_READ_MS);
    };
    const closed = new Promise((resolve) => socket.on("close", () => resolve(messages.count)));
    if (ending === "app half-closes") this.#heard.set(id, closed);
    this.counts.open++;
    socket.on("close", () => {
      this.counts.open--;
      if (closeCode !== undefined) addOne(this.closes, closeCode);
    });
    socket.on("data", onData).on("end", () => socket.end());
    socket.on("error", () => {});
    onData(early);
  }
}
