// A WebSocket client and an HTTP client that do little per message, so that the load is the limit as late as possible.
import { createHash, randomBytes } from "node:crypto";
import { connect } from "node:net";
import { Sender } from "ws";

const WEBSOCKET_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11";
const [TEXT, CLOSE, PING, PONG] = [0x81, 0x88, 0x89, 0x8a];
/** Every socket reads into it, and keeps a copy only of an unfinished message. */
const READ_BUFFER = Buffer.allocUnsafe(256 * 1024);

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
  #accept;
  #onText;

  /**
   * @param {Route} route
   * @param {string} path
   * @param {(text: string) => void} onText
   * @param {(fault: string) => void} onFault
   */
  constructor(route, path, onText, onFault) {
    super(route, onFault);
    const key = randomBytes(16).toString("base64");
    this.#accept = createHash("sha1").update(`${key}${WEBSOCKET_GUID}`).digest("base64");
    this.#onText = onText;
    this.socket.write(
      `GET ${path} HTTP/1.1\r\nHost: ${this.hostHeader}\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n` +
        `Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: ${key}\r\n\r\n`,
    );
  }

  /**
   * @param {string | Buffer} data
   * @param {number} [kind]
   */
  send(data, kind = TEXT) {
    const parts = Sender.frame(Buffer.from(data), { fin: true, opcode: kind & 0xf, mask: true, readOnly: true });
    this.socket.write(parts.length === 1 ? parts[0] : Buffer.concat(parts));
  }

  /**
   * @param {Buffer} bytes
   * @returns {number | void} how many were used
   */
  take(bytes) {
    if (this.#accept) return this.#takeHandshake(headOf(bytes));
    if (bytes[1] > 126) return this.fail("masked or oversized frame");
    const start = bytes[1] === 126 ? 4 : 2;
    if (bytes.length < start) return 0;
    const end = start + (start === 4 ? bytes.readUInt16BE(2) : bytes[1]);
    if (bytes.length < end) return 0;
    if (bytes[0] === TEXT) this.#onText(bytes.utf8Slice(start, end));
    else if (bytes[0] === PING) this.send(bytes.subarray(start, end), PONG);
    else this.fail(bytes[0] === CLOSE ? "connection closed" : "unexpected frame");
    return end;
  }

  /** @param {string} head */
  #takeHandshake(head) {
    if (!head) return 0;
    if (!head.startsWith("HTTP/1.1 101")) return this.fail(`status ${parseInt(head.slice(9))}`);
    if (!head.includes(this.#accept)) return this.fail("wrong Sec-WebSocket-Accept");
    this.#accept = null;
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
