/** @import { Update, View } from "../lib/observe/dashboard/protocol.js" */

/** An update comes every second. */
const SILENCE_MS = 6000;
const FIRST_RETRY_MS = 500;
const LAST_RETRY_MS = 8000;

/** The WebSocket to the router. It comes back by itself until it is stopped. */
export class Feed {
  /** @type {WebSocket | null} */
  #socket = null;
  #timer = 0;
  #retryMs = FIRST_RETRY_MS;

  /**
   * @param {View} view
   * @param {{ update(update: Update, isFirst: boolean): void, lost(): void }} events
   */
  constructor(view, events) {
    this.view = view;
    this.events = events;
  }

  start() {
    this.stop();
    const url = new URL("feed", import.meta.url);
    url.protocol = url.protocol.replace("http", "ws");
    const socket = (this.#socket = new WebSocket(url));
    let isFirst = true;
    socket.onopen = () => this.look({});
    socket.onclose = () => this.#retry();
    socket.onmessage = ({ data }) => {
      this.#retryMs = FIRST_RETRY_MS;
      this.#expectWord();
      this.events.update(JSON.parse(data), isFirst);
      isFirst = false;
    };
    this.#expectWord();
  }

  stop() {
    clearTimeout(this.#timer);
    if (this.#socket) Object.assign(this.#socket, { onopen: null, onclose: null, onmessage: null }).close();
    this.#socket = null;
  }

  /** @param {Partial<View>} change */
  look(change) {
    Object.assign(this.view, change);
    if (this.#socket?.readyState === WebSocket.OPEN) this.#socket.send(JSON.stringify(this.view));
  }

  #expectWord() {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#retry(), SILENCE_MS);
  }

  #retry() {
    this.stop();
    this.#timer = setTimeout(() => this.start(), this.#retryMs * (0.5 + Math.random() / 2));
    this.#retryMs = Math.min(this.#retryMs * 2, LAST_RETRY_MS);
    this.events.lost();
  }
}
