// A WebSocket client and an HTTP client that do little per message, so that the load is the limit as late as possible.
import { connect } from "node:net";
import { FrameWriter, OPCODE, takeFrame, WEBSOCKET_ACCEPT, WEBSOCKET_OFFER } from "../../testkit/frames.js";
import { formatHead } from "../../testkit/messages.js";

/** Every socket reads into it, and keeps a copy only of an unfinished message. */
const READ_BUFFER = Buffer.allocUnsafe(256 * 1024);
const frames = new FrameWriter("client");

/** @typedef {{host: string, port: number, localAddress?: string, hostHeader: string}} Route */

class Connection {
  /** @type {Buffer | null} */
  #rest = null;
  #onFault;

  /**
   * @param {Route} route
   * @param {(fault: string) => void} onFault called once, as the connection ends
   */
  constructor({ host, port, localAddress, hostHeader }, onFault) {
    const onread = { buffer: READ_BUFFER, callback: (length) => this.#read(READ_BUFFER.subarray(0, length)) };
    this.#onFault = onFault;
    this.hostHeader = hostHeader;
    this.socket = connect({ host, port, localAddress, noDelay: true, onread });
    this.socket.on("error", (error) => this.fail(error.code)).on("close", () => this.fail("connection closed"));
  }

  /** @param {string} fault */
  fail(fault) {
    this.#onFault?.(fault);
    this.close();
  }

  close() {
    this.#onFault = null;
    this.socket.destroy();
  }

  /** @param {Buffer} chunk */
  #read(chunk) {
    let bytes = this.#rest ? Buffer.concat([this.#rest, chunk]) : chunk;
    while (bytes.length > 0 && !this.socket.destroyed) {
      const taken = this.take(bytes);
      if (!taken) break;
      bytes = bytes.subarray(taken);
    }
    this.#rest = bytes.length > 0 ? Buffer.from(bytes) : null;
  }
}

/**
 * @param {Buffer} bytes
 * @returns {string} empty until it is whole
 */
function headOf(bytes) {
  const end = bytes.indexOf("\r\n\r\n");
  return end < 0 ? "" : bytes.latin1Slice(0, end + 4);
}

export class WebSocketClient extends Connection {
  #isOpen = false;
  #onText;

  /**
   * @param {Route} route
   * @param {string} path
   * @param {(text: string) => void} onText
   * @param {(fault: string) => void} onFault
   */
  constructor(route, path, onText, onFault) {
    super(route, onFault);
    this.#onText = onText;
    this.socket.write(formatHead(`GET ${path} HTTP/1.1`, { Host: this.hostHeader, ...WEBSOCKET_OFFER }));
  }

  /** @type {(data: string | Buffer, opcode?: number) => void} */
  send(data, opcode = OPCODE.text) {
    frames.add(opcode, true, Buffer.from(data));
    this.socket.write(frames.take());
  }

  /**
   * @param {Buffer} bytes
   * @returns {number | void} how many were used
   */
  take(bytes) {
    if (!this.#isOpen) return this.#takeHandshake(headOf(bytes));
    try {
      const end = takeFrame(bytes, 0, false, this.#onFrame);
      return end <= bytes.length ? end : 0;
    } catch (error) {
      return this.fail(error.message);
    }
  }

  #onFrame = (opcode, isFinal, bytes, start, end) => {
    if (opcode === OPCODE.text && isFinal) this.#onText(bytes.utf8Slice(start, end));
    else if (opcode === OPCODE.ping) this.send(bytes.subarray(start, end), OPCODE.pong);
    else this.fail(opcode === OPCODE.close ? "connection closed" : "unexpected frame");
  };

  /** @param {string} head */
  #takeHandshake(head) {
    if (!head) return 0;
    if (!head.startsWith("HTTP/1.1 101")) return this.fail(`status ${parseInt(head.slice(9))}`);
    if (!head.includes(WEBSOCKET_ACCEPT)) return this.fail("wrong Sec-WebSocket-Accept");
    this.#isOpen = true;
    return head.length;
  }
}

/** One request at a time, on a kept connection. The apps give every body a length. */
export class HttpClient extends Connection {
  /** @type {{status: number, onBody: (body: string) => void} | null} */
  #awaited = null;

  /**
   * @param {string} path
   * @param {string | null} body makes it a POST, which the chat answers with 204
   * @param {(body: string) => void} onBody
   */
  request(path, body, onBody) {
    const rest = body === null ? "\r\n" : `Content-Length: ${Buffer.byteLength(body)}\r\n\r\n${body}`;
    this.#awaited = { status: body === null ? 200 : 204, onBody };
    this.socket.write(`${body === null ? "GET" : "POST"} ${path} HTTP/1.1\r\nHost: ${this.hostHeader}\r\n${rest}`);
  }

  /**
   * @param {Buffer} bytes
   * @returns {number | void} how many were used
   */
  take(bytes) {
    const head = headOf(bytes);
    if (!head) return 0;
    const status = parseInt(head.slice(9, 12));
    if (status !== this.#awaited?.status) return this.fail(`status ${status}`);
    const length = status === 204 ? 0 : Number(/\r\ncontent-length: *(\d+)/i.exec(head)?.[1]);
    if (Number.isNaN(length)) return this.fail("reply without Content-Length");
    const end = head.length + length;
    if (bytes.length < end) return 0;
    const { onBody } = this.#awaited;
    this.#awaited = null;
    onBody(bytes.utf8Slice(head.length, end));
    return end;
  }
}
