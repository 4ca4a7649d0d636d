import { NOOP_HANDLER } from "#lib/transport/transport";

/** A link with no socket behind it. It keeps what is written and read, one character a byte. */
export class MemoryLink {
  handler = NOOP_HANDLER;
  written = "";
  read = "";
  isClosed = false;
  isPaused = false;
  isBlocked = false;
  #hasEnded = false;
  #unread = [];
  #buffers = [];
  /** @type {((text: string) => void) | undefined} */
  onWritten;
  /** @type {((text: string) => void) | undefined} */
  onRead;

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
  }

  setReadSize() {}

  end() {}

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
    this.deliver();
  }

  toggleReading() {
    this.isBlocked = !this.isBlocked;
    this.tell(this.isBlocked ? "onBlocked" : "onDrain");
  }

  fail() {
    const wasOpen = !this.isClosed;
    this.close();
    if (wasOpen) this.handler.onFault("ECONNRESET");
  }

  tell(event, ...values) {
    if (!this.isClosed) this.handler[event](...values);
  }

  /** @returns {boolean} whether there was anything to read */
  deliver() {
    const before = this.#unread.length;
    while (!this.isPaused && !this.isClosed && this.#unread.length > 0) {
      const piece = this.#unread.shift();
      if (piece === null) this.tell("onEnd");
      else this.#pass(piece);
    }
    return this.#unread.length < before;
  }

  #pass(piece) {
    const bytes = Buffer.from(`<${piece}>`, "latin1");
    this.#buffers.push(bytes);
    this.read += piece;
    this.onRead?.(piece);
    this.tell("onData", bytes, 1, bytes.length - 1);
  }

  /** As a transport does once the turn has ended. */
  reuseBuffers() {
    for (const bytes of this.#buffers.splice(0)) bytes.fill("!");
  }
}
