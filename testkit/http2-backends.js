import { createSecureServer, createServer } from "node:http2";
import net from "node:net";
import tls from "node:tls";
import hpack from "hpack.js";
import { listen } from "./backends.js";
import { toPairs } from "./http2-call.js";
import {
  fieldBlock,
  FLAG,
  FRAME,
  frame,
  frameReader,
  headFrames,
  PREFACE,
  SETTING,
  settingsFrame,
  uint32,
} from "./http2-frames.js";
import { Fields } from "./messages.js";
import { Changes } from "./waiting.js";

/** Announces a backend as an app would. With `serverName` it is a TLS port, whose certificate must hold that name. */
export function register(daemon, uri, { host, port, serverName }, fields) {
  const ports = serverName ? { port: 1, tls_port: port, server_cert_domain_san: serverName } : { port };
  return daemon.control.call("register", { announcement: { host, ...ports, uris: [uri], ...fields } });
}

/** A request as a raw backend has it so far. The methods that are named for frames make them, for `send`. */
class BackendStream {
  body = "";
  hasEnded = false;
  resetCode;

  /** `window` is what the router lets it send. */
  constructor(peer, id, fields) {
    Object.assign(this, { peer, id, fields, window: peer.streamWindow });
  }

  head(status, fields, ends = false) {
    return headFrames(this.id, fieldBlock(toPairs({ ":status": status, ...fields })), ends);
  }

  data(text, ends = false) {
    this.window -= text.length;
    return frame(FRAME.data, ends ? FLAG.endStream : 0, this.id, text);
  }

  tail(fields) {
    return headFrames(this.id, fieldBlock(toPairs(fields)), true);
  }

  reset(code) {
    return frame(FRAME.reset, 0, this.id, uint32(code));
  }

  send(...frames) {
    this.peer.socket.write(Buffer.concat(frames));
  }

  respond(body, status = 200) {
    this.send(this.head(status), this.data(body, true));
  }

  /** Waits until `test` holds of the stream. */
  until(test) {
    return this.peer.changes.until(() => (test(this) ? this : undefined), `a stream for which ${test}`);
  }

  ended() {
    return this.until(({ hasEnded }) => hasEnded);
  }

  async wasReset() {
    return (await this.until(({ resetCode }) => resetCode !== undefined)).resetCode;
  }
}

/** A raw backend's end of one connection. It opens no window unless it is told to. */
class BackendPeer {
  streams = new Map();
  isClosed = false;
  streamWindow = 65_535;
  goAwayCode;
  #pongs = 0;
  #decoder = hpack.decompressor.create({ table: { size: 4096 } });

  constructor(socket, changes, greeting, onStream) {
    Object.assign(this, { socket, changes, onStream });
    const read = frameReader((...parts) => this.#onFrame(...parts));
    let preface = PREFACE.length;
    socket.setNoDelay(true).on("error", () => {});
    socket.on("data", (piece) => {
      read(piece.subarray(preface));
      preface = Math.max(0, preface - piece.length);
      changes.notify();
    });
    socket.on("close", () => {
      this.isClosed = true;
      changes.notify();
    });
    socket.write(greeting);
  }

  goAway(lastStream, code = 0) {
    return frame(FRAME.goAway, 0, 0, Buffer.concat([uint32(lastStream), uint32(code)]));
  }

  closed() {
    return this.changes.until(() => this.isClosed || undefined, "the router to close a connection");
  }

  /** Returns once the router has read all that was sent before. */
  ping() {
    const before = this.#pongs;
    this.socket.write(frame(FRAME.ping, 0, 0, "8 bytes."));
    return this.changes.until(() => this.#pongs > before || undefined, "the answer to a PING");
  }

  #onSettings(payload) {
    for (let at = 0; at < payload.length; at += 6) {
      if (payload[at + 1] === SETTING.window) this.streamWindow = payload.readUInt32BE(at + 2);
    }
    this.socket.write(frame(FRAME.settings, FLAG.ack, 0));
  }

  #decode(block) {
    this.#decoder.write(block);
    this.#decoder.execute();
    const pairs = [];
    for (let field; (field = this.#decoder.read());) pairs.push([field.name, field.value]);
    return new Fields(pairs);
  }

  #onFrame(type, flags, id, payload) {
    if (type === FRAME.settings && !(flags & FLAG.ack)) this.#onSettings(payload);
    if (type === FRAME.ping && flags & FLAG.ack) this.#pongs++;
    if (type === FRAME.goAway) this.goAwayCode = payload.readUInt32BE(4);
    if (type === FRAME.headers && this.streams.has(id)) {
      this.streams.get(id).trailers = this.#decode(payload);
    } else if (type === FRAME.headers) {
      this.streams.set(id, new BackendStream(this, id, this.#decode(payload)));
      this.onStream(this.streams.get(id));
    }
    const stream = this.streams.get(id);
    if (type === FRAME.data) stream.body += payload.toString("latin1");
    if (type === FRAME.windowUpdate && stream) stream.window += payload.readUInt32BE(0);
    if (type === FRAME.reset) stream.resetCode = payload.readUInt32BE(0);
    if (type <= FRAME.headers && flags & FLAG.endStream) stream.hasEnded = true;
  }
}

/**
 * An HTTP/2 backend that does nothing by itself, and can send what a real server will not. `accept()` gives its next
 * stream, and `peers` lists all the connections that it ever had. With an `identity` it speaks TLS.
 * `extraWindow` is added to each connection's.
 */
export async function startRawHttp2Backend(t, { identity, settings, extraWindow, onConnection, onStream } = {}) {
  const widen = extraWindow ? [frame(FRAME.windowUpdate, 0, 0, uint32(extraWindow))] : [];
  const greeting = Buffer.concat([settingsFrame(settings), ...widen]);
  const changes = new Changes();
  const peers = [];
  const unaccepted = [];
  function serve(socket) {
    peers.push(new BackendPeer(socket, changes, greeting, onStream ?? ((stream) => unaccepted.push(stream))));
    onConnection?.(peers.at(-1));
  }
  const server = identity ? tls.createServer({ ...identity, ALPNProtocols: ["h2"] }, serve) : net.createServer(serve);
  const accept = () => changes.until(() => unaccepted.shift(), "a stream at the backend");
  return { ...(await listen(t, server, {})), serverName: identity?.serverName, peers, accept };
}

/** An app on `node:http2`. With an `identity` it speaks TLS. */
export async function startHttp2App(t, handler, { identity, ...options } = {}) {
  const server = identity ? createSecureServer({ ...identity, ...options }, handler) : createServer(options, handler);
  return { ...(await listen(t, server, {})), serverName: identity?.serverName, server };
}
