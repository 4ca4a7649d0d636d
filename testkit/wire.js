import { once } from "node:events";
import { readlinkSync } from "node:fs";
import { STATUS_CODES } from "node:http";
import net from "node:net";
import { Duplex } from "node:stream";
import tls from "node:tls";
import { Fields, formatHead, framingOf, parseHead, toBytes } from "./messages.js";
import { Changes, within } from "./waiting.js";

/** For `t.rejects`: the connection ended in the middle of what was being read. */
export const CUT_SHORT = { code: "CUT_SHORT" };

function cutShort(message) {
  return Object.assign(new Error(message), CUT_SHORT);
}

/** `resetAndDestroy` beneath TLS would let Node free the TLS state at once, even from inside a call of OpenSSL's. */
export function resetSocket(socket, tcp = socket._parent ?? socket) {
  if (socket instanceof tls.TLSSocket) tcp.resetAndClosing = true;
  else if (!tcp.destroyed) tcp.resetAndDestroy();
  socket.destroy();
}

const wired = new Set();

/** The sockets of this process's open wires, each as `socket:[inode]`. */
export function wireSockets() {
  return [...wired].filter((tcp) => !tcp.destroyed).map((tcp) => readlinkSync(`/proc/self/fd/${tcp._handle.fd}`));
}

/** One end of a connection, driven step by step. Text is Latin-1: a character a byte. */
export class Wire {
  /** How the peer ended its side: undefined until it has, then "fin" or "reset". */
  ending;
  bytesReceived = 0;
  #pieces = [];
  #changes = new Changes();
  #tcp;

  constructor(socket, tcp = socket) {
    this.socket = socket;
    this.#tcp = tcp;
    tcp.setNoDelay(true);
    if (tcp instanceof net.Socket) wired.add(tcp.on("close", () => wired.delete(tcp)));
    socket.on("data", (piece) => {
      this.bytesReceived += piece.length;
      this.#pieces.push(piece);
      this.#changes.notify();
    });
    const endAs = (ending) => () => {
      this.ending ??= ending;
      this.#changes.notify();
    };
    socket.on("end", endAs("fin")).on("error", endAs("reset")).on("close", endAs("reset"));
  }

  /** What has arrived and has not been read. */
  get unread() {
    return this.#joined().toString("latin1");
  }

  #joined() {
    if (this.#pieces.length > 1) this.#pieces = [Buffer.concat(this.#pieces)];
    return this.#pieces[0] ?? Buffer.alloc(0);
  }

  #take(length) {
    const first = this.#pieces[0] ?? Buffer.alloc(0);
    if (length >= first.length) this.#pieces.shift();
    else this.#pieces[0] = first.subarray(length);
    return first.subarray(0, length);
  }

  #waitFor(probe, what) {
    const describe = () => `${what}; unread: ${JSON.stringify(this.unread.slice(0, 300))}`;
    return this.#changes.until(() => {
      const found = probe();
      if (found === undefined && this.ending) throw cutShort(`${this.ending} while waiting for ${describe()}`);
      return found;
    }, describe);
  }

  /** Sends all the parts in one write. Resolves when the kernel has them, or to false if the connection has gone. */
  write(...parts) {
    const bytes = parts.length === 1 ? toBytes(parts[0]) : Buffer.concat(parts.map(toBytes));
    return new Promise((resolve) => this.socket.write(bytes, (error) => resolve(!error)));
  }

  /** Sends a whole response with a sized body. */
  respond(status = 200, fields = {}, body = "") {
    const line = `HTTP/1.1 ${status} ${STATUS_CODES[status] ?? "Other"}`;
    return this.write(formatHead(line, { ...fields, "Content-Length": body.length }), body);
  }

  /** Closes the sending side only. */
  end(...parts) {
    this.socket.end(Buffer.concat(parts.map(toBytes)));
  }

  close() {
    this.socket.destroy();
  }

  reset() {
    resetSocket(this.socket, this.#tcp);
  }

  pause() {
    this.socket.pause();
  }

  resume() {
    this.socket.resume();
  }

  /** The next bytes to arrive, at most `limit` of them, or null once the peer has ended. */
  readSome(limit = Infinity) {
    return this.#waitFor(() => (this.#pieces.length ? this.#take(limit) : this.ending && null), "any bytes");
  }

  async readBytes(length) {
    const pieces = [];
    for (let left = length; left > 0; left -= pieces.at(-1).length) {
      pieces.push(await this.#waitFor(() => (this.#pieces.length ? this.#take(left) : undefined), `${left} bytes`));
    }
    return Buffer.concat(pieces);
  }

  async read(length) {
    return (await this.readBytes(length)).toString("latin1");
  }

  /** Consumes the delimiter too, and returns what came before it. */
  readUntil(delimiter) {
    return this.#waitFor(() => {
      let at = this.#pieces[0]?.indexOf(delimiter) ?? -1;
      if (at === -1) at = this.#joined().indexOf(delimiter);
      return at === -1 ? undefined : this.#take(at + delimiter.length).toString("latin1", 0, at);
    }, JSON.stringify(delimiter));
  }

  /** Waits for the peer to end its side, and returns how it did. */
  ended() {
    return this.#waitFor(() => this.ending, "the peer to close");
  }

  /** Waits for the peer to end its side, and returns all that was not read. */
  async readToEnd() {
    await this.ended();
    return this.#take(this.#joined().length).toString("latin1");
  }

  /** A request's or a response's head: see `parseHead`. */
  async readHead() {
    return parseHead(await this.readUntil("\r\n\r\n"));
  }

  /** A reader for the body that follows `head`. */
  body(head, requestMethod) {
    return new BodyReader(this, framingOf(head, requestMethod));
  }

  /** A whole request, or a whole response to `requestMethod`: its head, with `body` and `trailers`. */
  async readMessage(requestMethod) {
    const head = await this.readHead();
    const reader = this.body(head, requestMethod);
    return { ...head, body: await reader.rest(), trailers: reader.trailers };
  }
}

/** Reads one body without its framing, and is strict about that framing. */
class BodyReader {
  trailers = new Fields();
  #wire;
  #framing;
  #left;
  #inChunk = false;
  #done = false;

  constructor(wire, framing) {
    this.#wire = wire;
    this.#framing = framing;
    this.#left = { chunked: 0, close: Infinity }[framing] ?? framing;
  }

  async #beginChunk() {
    if (this.#inChunk && (await this.#wire.read(2)) !== "\r\n") throw new Error("a chunk outran its size");
    const size = await this.#wire.readUntil("\r\n");
    if (!/^[0-9a-f]+$/i.test(size)) throw new Error(`malformed chunk size ${JSON.stringify(size.slice(0, 80))}`);
    this.#left = parseInt(size, 16);
    this.#inChunk = true;
    if (this.#left > 0) return;
    const lines = [];
    for (let line; (line = await this.#wire.readUntil("\r\n")) !== "";) lines.push(line);
    this.trailers = Fields.parse(lines);
    this.#done = true;
  }

  /** The next piece, or null at a clean end. Throws `CUT_SHORT` at any other end. */
  async next(limit = Infinity) {
    if (this.#left === 0 && this.#framing === "chunked" && !this.#done) await this.#beginChunk();
    if (this.#left === 0) return null;
    const piece = await this.#wire.readSome(Math.min(limit, this.#left));
    if (piece) this.#left -= piece.length;
    else if (this.#framing !== "close" || this.#wire.ending !== "fin") {
      throw cutShort(`${this.#wire.ending} in the middle of a body`);
    }
    return piece;
  }

  /** The next `length` bytes as text, however they were cut; fewer only at a clean end. */
  async read(length) {
    let text = "";
    for (let piece; text.length < length && (piece = await this.next(length - text.length));) {
      text += piece.toString("latin1");
    }
    return text;
  }

  rest() {
    return this.read(Infinity);
  }
}

/** Opens a raw connection on loopback. `tls` holds options of `tls.connect`, and `beneath` wraps the socket that carries TLS. */
export async function connect({ port, host = "127.0.0.1", localAddress, tls: tlsOptions, beneath }) {
  const tcp = net.connect({ port, host, localAddress, allowHalfOpen: true });
  await within(once(tcp, "connect"), `a connection to port ${port}`);
  // Whoever waits on a wire holds a timer, so one that a test forgot need not keep the process alive.
  tcp.unref();
  if (!tlsOptions) return new Wire(tcp);
  const socket = tls.connect({ ...tlsOptions, socket: beneath ? beneath(tcp) : tcp, allowHalfOpen: true });
  const wire = new Wire(socket, tcp);
  socket.on("session", (session) => (wire.session = session));
  await within(once(socket, "secureConnect"), "a TLS handshake");
  return wire;
}

/** One request on a connection of its own, as in `request(daemon.port, { host: "a.test" })`. */
export async function request(
  port,
  { address, host, method = "GET", target = "/", fields, body, tls: tlsOptions } = {},
) {
  const wire = await connect({ port, host: address, tls: tlsOptions });
  try {
    const all = { Host: host ?? `127.0.0.1:${port}`, "Content-Length": body?.length, ...fields };
    wire.write(formatHead(`${method} ${target} HTTP/1.1`, all), body ?? "");
    return await wire.readMessage(method);
  } finally {
    wire.close();
  }
}

/** The first flight of a real TLS client. */
export function recordHello(servername, ALPNProtocols) {
  return new Promise((resolve) => {
    const socket = new Duplex({ read() {}, write: (hello) => resolve(Buffer.from(hello)) });
    tls.connect({ socket, servername, ALPNProtocols });
  });
}

/** The same hello, in records of `size` bytes at most. */
export function inRecords(hello, size) {
  const records = [];
  for (let at = 5; at < hello.length; at += size) {
    const fragment = hello.subarray(at, at + size);
    records.push(hello.subarray(0, 3), Buffer.of(fragment.length >> 8, fragment.length & 0xff), fragment);
  }
  return Buffer.concat(records);
}
