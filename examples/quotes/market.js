import { Peers } from "../shared/peers.js";
import { broadcast, parse, Topics } from "../shared/visitors.js";

const SYMBOL = /^[A-Z0-9.]{1,12}$/;
const MOST_SYMBOLS = 1000;
const MOST_SUBSCRIPTIONS = 100;
const LONGEST_NOTE = 2000;

/** The latest quote of each symbol, and who on this instance follows it. */
export class Market {
  peers = new Peers((quote) => this.#hear(quote));
  #latest = new Map();
  #subscribers = new Topics();

  constructor(instance, { openFeed }) {
    this.instance = instance;
    this.openFeed = openFeed;
  }

  get symbols() {
    return [...this.#latest.keys()];
  }

  priceOf(symbol) {
    return this.#quoteOf(symbol).price;
  }

  publish(symbol, price, note) {
    this.peers.spread({ symbol, price, time: Date.now(), note });
  }

  join(visitor) {
    const followed = new Set();
    visitor.socket.on("close", () => followed.forEach((symbol) => this.#subscribers.delete(symbol, visitor)));
    visitor.socket.on("message", (data) => {
      const order = parse(data) ?? {};
      const answer = this.#obey(order, visitor, followed);
      const id = ["string", "number"].includes(typeof order.id) ? order.id : undefined;
      if (answer) visitor.send({ ...answer, id, instance: this.instance });
    });
    visitor.send({ type: "welcome", instance: this.instance, symbols: this.symbols });
  }

  /** Returns the answer, if the order has one. */
  #obey({ type, symbol, price, note }, visitor, followed) {
    if (typeof symbol !== "string" || !SYMBOL.test(symbol)) {
      return refusal("Send JSON with a type, and a symbol of up to 12 capitals, digits or dots.", "bad_symbol");
    }
    switch (type) {
      case "request":
        return { type: "reply", ...this.#quoteOf(symbol) };
      case "subscribe":
        if (followed.size >= MOST_SUBSCRIPTIONS && !followed.has(symbol)) {
          return refusal(
            `You follow ${MOST_SUBSCRIPTIONS} symbols already. Unsubscribe from one.`,
            "too_many_followed",
          );
        }
        followed.add(symbol);
        this.#subscribers.add(symbol, visitor);
        return { type: "subscribed", ...this.#quoteOf(symbol) };
      case "unsubscribe":
        followed.delete(symbol);
        this.#subscribers.delete(symbol, visitor);
        return { type: "unsubscribed", symbol };
      case "publish":
        return this.#takeQuote(symbol, price, note);
      default:
        return refusal("The types are subscribe, unsubscribe, request and publish.");
    }
  }

  #takeQuote(symbol, price, note) {
    if (!this.openFeed) return refusal("This instance takes no quotes from clients. Start it with --open-feed.");
    if (!Number.isFinite(price)) return refusal("A price is a number.");
    if (note !== undefined && (typeof note !== "string" || note.length > LONGEST_NOTE)) {
      return refusal(`A note is text of up to ${LONGEST_NOTE} characters.`);
    }
    if (this.#latest.size >= MOST_SYMBOLS && !this.#latest.has(symbol)) {
      return refusal(`There are ${MOST_SYMBOLS} symbols already. Use one of those.`);
    }
    return this.publish(symbol, price, note);
  }

  #quoteOf(symbol) {
    const { price = null, time = null } = this.#latest.get(symbol) ?? {};
    return { symbol, price, time };
  }

  #hear({ symbol, price, time, note }) {
    this.#latest.set(symbol, { price, time });
    const quote = { type: "quote", symbol, price, time, note, instance: this.instance };
    broadcast(this.#subscribers.of(symbol), JSON.stringify(quote));
  }
}

/** `message` is for a client's programmer. `code` marks what a person can cause, for a page to put in its own words. */
function refusal(message, code) {
  return { type: "error", code, message };
}
