/**
 * The protocols that a client can speak to the router, behind one interface, so that one table of cases drives all.
 *
 * A downstream is `{ name, protocol, scheme, lacks, connect(daemon, { localAddress }) }`, and `connect` gives a session:
 *
 *   session.send({ method, host, target, fields, body, length, streaming })   a call
 *   session.openWebSocket({ host, target, fields, early })                    a call with `tunnel()`
 *   session.close()
 *
 * A request has a whole `body`, or `length` bytes to come, or (`streaming`) an unknown number to come, or no body.
 *
 *   call.write(piece), call.end(trailers), call.cancel()
 *   call.nextHead()    the next response head, interim or final: `{ status, fields }`
 *   call.head()        the final head. It sets `call.body`, with `next()`, `read(length)`, `rest()` and `trailers`
 *   call.response()    the final head with `interim`, `body` and `trailers`
 *   call.tunnel()      a stream of bytes with the methods of a `Wire`
 *
 *   call.pause(), call.resume()   stop reading the connection, and go on
 *
 * Reading throws `CUT_SHORT` when the response does not end cleanly.
 *
 * `lacks` lists those of `FEATURES` that the protocol does not have. Cases inside `needing(feature, …)` leave it out.
 */
import { Call } from "./call.js";
import { WEBSOCKET_OFFER } from "./frames.js";
import { HTTP2_DOWNSTREAM } from "./http2-client.js";
import { chunk, formatHead, lastChunk } from "./messages.js";
import { SPDY_DOWNSTREAM } from "./spdy-client.js";

export const FEATURES = ["interim", "trailers", "websockets"];

class Http1Call extends Call {
  #wire;
  #request;

  constructor(wire, request) {
    super();
    this.#wire = wire;
    this.#request = request;
  }

  write(piece) {
    return this.#wire.write(this.#request.streaming ? chunk(piece) : piece);
  }

  async end(trailers) {
    if (this.#request.streaming) await this.#wire.write(lastChunk(trailers));
  }

  cancel() {
    this.#wire.reset();
  }

  /** Stops reading the response. */
  pause() {
    this.#wire.pause();
  }

  resume() {
    this.#wire.resume();
  }

  async nextHead() {
    return this.noteHead(await this.#wire.readHead(), (head) => this.#wire.body(head, this.#request.method));
  }

  async tunnel() {
    const { status, line } = await this.head();
    if (status !== 101) throw new Error(`the handshake was answered with ${line}`);
    return this.#wire;
  }
}

class Http1Session {
  constructor(wire) {
    this.wire = wire;
  }

  send({ method = "GET", host, target = "/", fields, body, length = body?.length, streaming = false, early = "" }) {
    const framing = streaming ? { "Transfer-Encoding": "chunked" } : { "Content-Length": length };
    this.wire.write(formatHead(`${method} ${target} HTTP/1.1`, { Host: host, ...fields, ...framing }), body ?? early);
    return new Http1Call(this.wire, { method, streaming });
  }

  /** `early` is sent in the same write as the handshake. */
  openWebSocket({ fields, ...request }) {
    return this.send({ ...request, fields: { ...WEBSOCKET_OFFER, ...fields } });
  }

  close() {
    this.wire.close();
  }
}

function http1Downstream(name, scheme, open) {
  const connect = async (daemon, options) => new Http1Session(await open(daemon, options));
  return { name, protocol: "HTTP/1.1", scheme, lacks: [], open, connect };
}

/** These also have `open`, which gives a raw connection for cases about the syntax of HTTP/1. */
export const HTTP1_DOWNSTREAMS = [
  http1Downstream("http1", "http", (daemon, options) => daemon.connect(options)),
  http1Downstream("http1 over TLS", "https", (daemon, options) => daemon.connectTls(options)),
];

export const DOWNSTREAMS = [...HTTP1_DOWNSTREAMS, HTTP2_DOWNSTREAM, SPDY_DOWNSTREAM];
