import { randomInt } from "node:crypto";
import { Duplex } from "node:stream";

/** @type {(bytes: Buffer, fraction?: () => number) => number} Half of the places are in or near the first header. */
export function somewhereIn(bytes, fraction = Math.random) {
  return Math.floor(fraction() * (1 + (fraction() < 0.5 ? Math.min(bytes.length, 14) : bytes.length)));
}

/** Stops at some byte of every write, so that a proxy is often left holding half a frame or half a TLS record. */
export class SplitWriter extends Duplex {
  #socket;

  /**
   * @param {Duplex} socket
   * @param {number} [longestPauseMs] may be set later, once the handshakes are over
   */
  constructor(socket, longestPauseMs = 0) {
    super();
    this.longestPauseMs = longestPauseMs;
    this.#socket = socket;
    socket.on("data", (bytes) => this.push(bytes) || socket.pause());
    socket.on("end", () => this.push(null)).on("close", () => this.push(null));
    socket.on("error", (error) => this.destroy(error));
  }

  _read() {
    this.#socket.resume();
  }

  _writev(writes, done) {
    const bytes = Buffer.concat(writes.map(({ chunk }) => chunk));
    if (this.longestPauseMs === 0) return void this.#socket.write(bytes, done);
    const cut = somewhereIn(bytes);
    this.#socket.write(bytes.subarray(0, cut));
    setTimeout(() => this.#socket.write(bytes.subarray(cut), done), 1 + randomInt(this.longestPauseMs));
  }

  _final(done) {
    this.#socket.end(() => done());
  }

  _destroy(error, done) {
    this.#socket.destroy();
    done(error);
  }
}
