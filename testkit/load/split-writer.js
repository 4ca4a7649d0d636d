import { randomInt } from "node:crypto";
import { Duplex } from "node:stream";

/** Stops at some byte of every write, so that a proxy is often left holding half a frame or half a TLS record. */
export class SplitWriter extends Duplex {
  /** 0 until the handshakes are over. */
  longestPauseMs = 0;
  #socket;

  /** @param {Duplex} socket */
  constructor(socket) {
    super();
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
    // Half of the cuts fall in or near a header.
    const cut = randomInt(1 + (Math.random() < 0.5 ? Math.min(bytes.length, 14) : bytes.length));
    this.#socket.write(bytes.subarray(0, cut));
    setTimeout(() => this.#socket.write(bytes.subarray(cut), done), 1 + randomInt(this.longestPauseMs));
  }

  _final(done) {
    this.#socket.end();
    done();
  }

  _destroy(error, done) {
    this.#socket.destroy();
    done(error);
  }
}
