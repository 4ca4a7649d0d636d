// A backend's process. It checks all that it is sent, and does what each request's query asks.
import { once } from "node:events";
import http from "node:http";
import http2 from "node:http2";
import https from "node:https";
import { setTimeout as delay } from "node:timers/promises";
import { OPCODE, switchingProtocols } from "../../testkit/frames.js";
import { formatHead } from "../../testkit/messages.js";
import { resetSocket } from "../../testkit/wire.js";
import { BodyCheck, downloadOf, uploadOf } from "./content.js";
import { FrameReader, FrameWriter } from "../../testkit/load/frames.js";
import { MessageCheck } from "../../testkit/load/messages.js";

const { address, ports, cert, key } = JSON.parse(process.argv[2]);
/** For each WebSocket whose client will ask: how many messages had come when it closed. */
const heard = new Map();

/** @type {(msg: string, fields: object) => void} */
const say = (msg, fields) => console.log(JSON.stringify({ msg, ...fields }));
/** @type {(target: string) => object} */
const planOf = (target) => JSON.parse(new URL(target, "http://app").searchParams.get("plan"));

/** @type {(id: number, check: () => void) => boolean} */
function passes(id, check) {
  try {
    check();
    return true;
  } catch (error) {
    say("wrong", { id, problem: error.message });
    return false;
  }
}

/** @type {(request: http.IncomingMessage, response: http.ServerResponse) => void} */
function onRequest(request, response) {
  const plan = planOf(request.url);
  if (request.url.startsWith("/heard")) return void tellHeard(plan.id, response);
  if (request.url.startsWith("/fail")) return void response.writeHead(500, { "Content-Length": 0 }).end();
  const upload = new BodyCheck(uploadOf(plan.id, plan.up));
  request.on("data", (piece) => passes(plan.id, () => upload.add(piece)) || request.destroy());
  request.on("error", () => {});
  request.on("end", () => {
    // `node:http2` ends a request that was reset.
    if (request.stream?.rstCode || request.aborted) return;
    if (passes(plan.id, () => upload.end())) void respond(plan, request, response);
    else request.destroy();
  });
}

/** @type {(id: number, response: http.ServerResponse) => Promise<void>} */
async function tellHeard(id, response) {
  response.statusCode = heard.has(id) ? 200 : 404;
  response.end(String(await heard.get(id)));
  heard.delete(id);
}

/** @type {(plan: import("./requests.js").Plan, request: http.IncomingMessage, response: http.ServerResponse) => Promise<void>} */
async function respond({ id, down, framing, pause, ending }, request, response) {
  const { socket, stream } = request;
  const abort = () => (stream ? stream.destroy(new Error("as asked")) : resetSocket(socket));
  if (ending === "app resets unanswered") return abort();

  const body = downloadOf(id, down);
  const fields = { "X-App": address, "X-Visit": id, ...(framing === "sized" && { "Content-Length": down }) };
  const sink = framing === "close" ? socket : response;
  if (sink === socket) socket.write(formatHead("HTTP/1.1 200 OK", { ...fields, Connection: "close" }));
  else response.writeHead(200, fields);
  sink.write(body.subarray(0, down >> 1));
  if (pause > 0) await delay(pause);
  if (ending === "app resets") abort();
  else if (ending === "app half-closes") socket.end();
  else sink.end(body.subarray(down >> 1));
}

/**
 * Checks each message and echoes it. A text frame is an order: `reset`, or `half-close`.
 * @type {(request: http.IncomingMessage, socket: import("node:net").Socket, early: Buffer) => void}
 */
function onUpgrade(request, socket, early) {
  const { id, willAsk } = planOf(request.url);
  const messages = new MessageCheck(id);
  const echoes = new FrameWriter("app");
  let order;
  const reader = new FrameReader("app", (opcode, isFinal, bytes, start, end) => {
    if (opcode === OPCODE.text) return void (order = bytes.toString("latin1", start, end));
    if (opcode === OPCODE.close) order = "half-close";
    else messages.addFrame(opcode, isFinal, bytes, start, end);
    echoes.add(opcode, isFinal, bytes, start, end);
  });
  const onData = (piece) => {
    if (!passes(id, () => reader.add(piece))) return socket.destroy();
    const bytes = echoes.take();
    if (socket.writableEnded) return;
    if (order === "reset") resetSocket(socket);
    else if (order === "half-close") socket.end(bytes);
    // Over TLS a write can deliver the next piece, whose order may end the socket. No `drain` comes after that.
    else if (!socket.write(bytes) && !socket.writableEnded) socket.pause().once("drain", () => socket.resume());
  };
  if (willAsk) heard.set(id, new Promise((resolve) => socket.on("close", () => resolve(messages.count))));
  socket.allowHalfOpen = true;
  socket.write(switchingProtocols({ fields: new Headers(request.headers) }, { "X-App": address, "X-Visit": id }));
  socket.on("data", onData).on("end", () => socket.end());
  socket.on("error", () => {});
  onData(early);
}

/** The router alone decides when a connection has been idle too long. */
const NO_TIMEOUTS = { keepAliveTimeout: 0, headersTimeout: 0, requestTimeout: 0, noDelay: true };
const servers = {
  plain: http.createServer(NO_TIMEOUTS, onRequest).on("upgrade", onUpgrade),
  tls: https.createServer({ ...NO_TIMEOUTS, cert, key }, onRequest).on("upgrade", onUpgrade),
  http2: http2.createServer({ maxSessionMemory: 1000 }, onRequest),
};
for (const [kind, server] of Object.entries(servers)) {
  await once(server.listen(ports[kind] ?? 0, address), "listening");
  ports[kind] = server.address().port;
}
say("listening", { ports });
