import { Sender, WebSocket } from "ws";

/** A visitor who falls this far behind is dropped, not queued for. */
const MOST_UNSENT = 1024 * 1024;
const TEXT_FRAME = { fin: true, opcode: 1, mask: false, readOnly: false, rsv1: false };

const frame = (text) => Buffer.concat(Sender.frame(Buffer.from(text), TEXT_FRAME));

/** A client on a WebSocket. Frames go straight to its connection, so that one frame can serve many visitors. */
export class Visitor {
  #connection;

  constructor(socket, connection) {
    this.socket = socket;
    this.#connection = connection;
    // Pongs queue up as messages do.
    socket.on("ping", () => this.#keepsUp());
  }

  send(event) {
    this.sendJson(JSON.stringify(event));
  }

  sendJson(json) {
    this.write(frame(json));
  }

  write(framed) {
    if (this.socket.readyState === WebSocket.OPEN && this.#keepsUp()) this.#connection.write(framed);
  }

  #keepsUp() {
    if (this.#connection.writableLength <= MOST_UNSENT) return true;
    this.socket.terminate();
    return false;
  }
}

/** Who listens to what. A topic takes no memory once its last listener has left. */
export class Topics {
  #listeners = new Map();

  add(topic, listener) {
    this.#listeners.set(topic, (this.#listeners.get(topic) ?? new Set()).add(listener));
  }

  delete(topic, listener) {
    const listeners = this.#listeners.get(topic);
    if (listeners?.delete(listener) && listeners.size === 0) this.#listeners.delete(topic);
  }

  of(topic) {
    return this.#listeners.get(topic) ?? [];
  }

  all() {
    return [...this.#listeners.values()].flatMap((listeners) => [...listeners]);
  }
}

export function broadcast(visitors, text) {
  let framed;
  for (const visitor of visitors) visitor.write((framed ??= frame(text)));
}

/** Null for what is not JSON. */
export function parse(data) {
  try {
    return JSON.parse(data);
  } catch {
    return null;
  }
}
