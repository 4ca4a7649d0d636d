import { reply } from "../shared/instance.js";
import { Topics } from "../shared/visitors.js";
import { History, readCursor } from "./history.js";

/** Shorter than the time after which proxies give up on a reply. */
const LONGEST_WAIT_MS = 25_000;
/** A client that takes this long to read a reply is dropped. */
const READ_TIMEOUT_MS = 10_000;
/** A client that is further behind is told so, not buffered for. */
const MOST_REPLY_LENGTH = 1024 * 1024;

/** Long polling: a request waits until its room has a message after its cursor. */
export class Polls {
  #history = new History();
  #waiting = new Topics();
  #instance;

  constructor(instance) {
    this.#instance = JSON.stringify(instance);
  }

  serve(response, room, cursorText) {
    const cursor = readCursor(cursorText ?? "");
    if (!cursor) return reply(response, 400, "text/plain", "That is no cursor. Leave it out to get one.\n");
    const poll = { response, room, cursor };
    if (cursorText === null) return this.#answer(poll, []);
    if (!this.#history.reaches(cursor)) return this.#tellOfLoss(poll);
    if (this.#deliver(poll)) return;
    this.#waiting.add(room, poll);
    poll.timer = setTimeout(() => this.#answer(poll, []), LONGEST_WAIT_MS);
    response.on("close", () => this.#release(poll));
  }

  hear(message) {
    if (!this.#history.add(message)) {
      const { origin, number } = message;
      for (const poll of this.#waiting.all()) if ((poll.cursor.get(origin) ?? 0) < number - 1) this.#tellOfLoss(poll);
    }
    for (const poll of this.#waiting.of(message.room)) this.#deliver(poll);
  }

  #deliver(poll) {
    const messages = this.#history.after(poll.cursor, poll.room);
    if (messages.reduce((sum, { length }) => sum + length, 0) > MOST_REPLY_LENGTH) this.#tellOfLoss(poll);
    else if (messages.length > 0) this.#answer(poll, messages);
    return messages.length > 0;
  }

  #answer(poll, messages) {
    const { response, cursor } = poll;
    this.#release(poll);
    const body = `{"instance":${this.#instance},"cursor":"${this.#history.advance(cursor)}","messages":[${messages}]}`;
    reply(response, 200, "application/json", body);
    if (response.writableLength > 0) response.setTimeout(READ_TIMEOUT_MS);
  }

  #tellOfLoss(poll) {
    this.#release(poll);
    reply(poll.response, 410, "text/plain", "Messages after that cursor are gone. Leave it out to start again.\n");
  }

  #release(poll) {
    clearTimeout(poll.timer);
    this.#waiting.delete(poll.room, poll);
  }
}
