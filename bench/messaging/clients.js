// The kinds of client. Each checks what it hears, and can say the next message of its topic.
import { Inbox, stamp } from "./stamps.js";
import { HttpClient, WebSocketClient } from "./wire.js";

const NAME = "bench";
const PRICE = 101.25;

/**
 * @typedef {object} Seat
 * @property {number} index among the clients of all load processes
 * @property {number} topic
 * @property {string} topicName
 * @property {number} next the number of the topic's next message
 * @property {number} length of a message's text
 * @property {() => import("./wire.js").Route} route
 * @property {import("./stamps.js").Counters} counters
 * @property {() => void} onSettled called when it listens, or has failed to
 */

class Client {
  /** @type {(() => void) | null} called after each message of the topic */
  onHeard = null;

  /** @param {Seat} seat */
  constructor(seat) {
    this.seat = seat;
    this.inbox = new Inbox(seat.counters, { stream: seat.topic, next: seat.next, length: seat.length });
  }

  fail = (fault) => {
    this.seat.counters.fail(fault);
    this.seat.onSettled();
  };

  /**
   * @param {string} text
   * @returns {object} with no fields if it is not JSON
   */
  parse(text) {
    try {
      return JSON.parse(text) ?? {};
    } catch {
      return {};
    }
  }

  /**
   * @param {unknown} text
   * @param {string} instance
   */
  hear(text, instance) {
    this.inbox.accept(text, instance);
    this.onHeard?.();
  }
}

class Chatter extends Client {
  /** @param {object} message */
  hearChat(message) {
    this.hear(message?.type === "message" && message.name === NAME && message.text, message?.instance);
  }

  /** @param {string} text */
  say(text) {
    this.send(JSON.stringify({ name: NAME, text }));
  }
}

class WebSocketChatter extends Chatter {
  #socket = new WebSocketClient(
    this.seat.route(),
    `/ws?room=${this.seat.topicName}`,
    (text) => this.#read(text),
    this.fail,
  );

  #read(text) {
    const event = this.parse(text);
    if (event.type === "welcome") this.seat.onSettled();
    else this.hearChat(event);
  }

  send(json) {
    this.#socket.send(json);
  }
}

/** As a browser does, it speaks on a second connection. */
class PollingChatter extends Chatter {
  #polls = new HttpClient(this.seat.route(), this.fail);
  #posts = this.seat.index === this.seat.topic ? new HttpClient(this.seat.route(), this.fail) : null;
  #unsent = [];

  /** @param {Seat} seat */
  constructor(seat) {
    super(seat);
    this.#polls.request(`/poll?room=${seat.topicName}`, null, (body) => {
      this.#read(body);
      seat.onSettled();
    });
  }

  #read = (body) => {
    const { cursor, messages } = this.parse(body);
    if (!/^[\w.-]*$/.test(cursor) || !Array.isArray(messages)) return this.#polls.fail("wrong content");
    for (const message of messages) this.hearChat(message);
    this.#polls.request(`/poll?room=${this.seat.topicName}&cursor=${cursor}`, null, this.#read);
  };

  send(json) {
    if (this.#unsent.push(json) === 1) this.#post();
  }

  #post() {
    this.#posts.request(`/say?room=${this.seat.topicName}`, this.#unsent[0], () => {
      this.#unsent.shift();
      if (this.#unsent.length > 0) this.#post();
    });
  }
}

class Trader extends Client {
  #socket = new WebSocketClient(this.seat.route(), "/ws", (text) => this.#read(text), this.fail);
  #replies = new Inbox(this.seat.counters, { stream: this.seat.index, next: 0, length: this.seat.length });
  #asked = 0;

  #read(text) {
    const { type, symbol, price, note, id, instance } = this.parse(text);
    const isOurs = symbol === this.seat.topicName;
    if (type === "welcome") this.#order({ type: "subscribe" });
    else if (type === "subscribed") this.seat.onSettled();
    else if (type === "error") this.#socket.fail("refused by the app, which needs --open-feed");
    else if (type === "reply") this.#replies.accept(isOurs && (price === PRICE || price === null) && id, instance);
    else this.hear(type === "quote" && isOurs && price === PRICE && note, instance);
  }

  #order(fields) {
    this.#socket.send(JSON.stringify({ symbol: this.seat.topicName, ...fields }));
  }

  /** @param {string} note */
  say(note) {
    this.#order({ type: "publish", price: PRICE, note });
  }

  /** @param {number} due */
  ask(due) {
    this.#order({ type: "request", id: stamp(this.seat.index, this.#asked++, due, this.seat.length) });
  }
}

export const CLIENTS = { websocket: WebSocketChatter, polling: PollingChatter, quotes: Trader };
