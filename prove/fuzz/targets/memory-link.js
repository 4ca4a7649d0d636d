import { NOOP_HANDLER } from "#lib/transport/transport";

/** A link with no socket behind it. It keeps what is written, one character a byte. */
export class MemoryLink {
  handler = NOOP_HANDLER;
  written = "";
  isClosed = false;
  isPaused = false;
  #isBlocked = false;
  #hasEnded = false;
  #unread = [];

  /** @param {(text: string) => void} [onWritten] */
  constructor(onWritten) {
    this.onWritten = onWritten;
  }

  write(bytes, start, end) {
    this.writeText(bytes.toString("latin1", start, end));
  }

  writeText(text) {
    if (this.isClosed) return;
    this.written += text;
    this.onWritten?.(text);
  }

  pause() {
    this.isPaused = true;
  }

  resume() {
    this.isPaused = false;
    if (this.#unread.length > 0) setImmediate(() => this.#deliver());
  }

  close() {
    this.isClosed = true;
  }

  linger() {
    this.close();
  }

  reset() {
    this.close();
  }

  relayProgress() {
    return null;
  }

  localAddress() {
    return "";
  }

  // What the peer does

  /** @param {(string | null)[]} pieces null for a FIN */
  send(pieces) {
    if (!this.#hasEnded) this.#unread.push(...pieces);
    this.#hasEnded ||= pieces.includes(null);
    this.#deliver();
  }

  toggleReading() {
    this.#isBlocked = !this.#isBlocked;
    this.tell(this.#isBlocked ? "onBlocked" : "onDrain");
  }

  fail() {
    const wasOpen = !this.isClosed;
    this.close();
    if (wasOpen) this.handler.onFault("ECONNRESET");
  }

  tell(event, ...values) {
    if (!this.isClosed) this.handler[event](...values);
  }

  #deliver() {
    while (!this.isPaused && this.#unread.length > 0) {
      const piece = this.#unread.shift();
      const bytes = Buffer.from(`<${piece}>`, "latin1");
      if (piece === null) this.tell("onEnd");
      else this.tell("onData", bytes, 1, bytes.length - 1);
      bytes.fill("!");
    }
  }
}
