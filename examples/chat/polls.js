import { reply } from "../shared/instance.js";
import { Topics } from "../shared/visitors.js";
import { readCursor } from "./history.js";

/** Shorter than the time after which proxies give up on a reply. */
const LONGEST_WAIT_MS = 25_000;
/** A client that takes this long to read a reply is dropped. */
const READ_TIMEOUT_MS = 10_000;
/** A client that is further behind is told so, not buffered for. */
const MOST_REPLY_LENGTH = 1024 * 1024;

/** Long polling: a request waits until its room has a message after its cursor. */
export class Polls {
  #history;
  #waiting = new Topics();
  #instance;

  constructor(instance, history) {
    this.#history = history;
    this.#instance = JSON.stringify(instance);
  }

  serve(response, room, cursorText) {
    const cursor = readCursor(cursorText ?? "");
    if (!cursor) return reply(response, 400, "text/plain", "That is no cursor. Leave it out to get one.\n");
    const poll = { response, room, cursor, cursorText };
    if (cursorText === null) return this.#answer(poll, this.#compose(poll, []));
    if (!this.#history.reaches(cursor)) return this.#answer(poll, this.#loss(poll));
    const news = this.#newsFor(poll);
    if (news) return this.#answer(poll, news);
    this.#waiting.add(room, poll);
    poll.timer = setTimeout(() => this.#answer(poll, this.#compose(poll, [])), LONGEST_WAIT_MS);
    response.on("close", () => this.#release(poll));
  }

  /** The messages of `origin` up to `number` will never come. */
  tellOfGap(origin, number) {
    const missedSome = ({ cursor }) => (cursor.get(origin) ?? 0) < number;
    for (const poll of this.#waiting.all().filter(missedSome)) this.#answer(poll, this.#loss(poll));
  }

  hear(message) {
    // Most of a room holds the same cursor, and so shares one answer.
    const answers = new Map();
    for (const poll of this.#waiting.of(message.room)) {
      const news = answers.get(poll.cursorText) ?? this.#newsFor(poll);
      answers.set(poll.cursorText, news);
      if (news) this.#answer(poll, news);
    }
  }

  #newsFor(poll) {
    const messages = this.#history.after(poll.cursor, poll.room);
    if (messages.reduce((sum, { length }) => sum + length, 0) > MOST_REPLY_LENGTH) return this.#loss(poll);
    return messages.length > 0 ? this.#compose(poll, messages) : null;
  }

  /** Its cursor keeps what other instances have added. With a fresh one, each would report its own gap by turns. */
  #loss(poll) {
    return { ...this.#compose(poll, []), status: 410 };
  }

  #compose({ cursor }, messages) {
    const body = `{"instance":${this.#instance},"cursor":"${this.#history.advance(cursor)}","messages":[${messages}]}`;
    return { status: 200, type: "application/json", body };
  }

  #answer(poll, { status, type, body }) {
    this.#release(poll);
    reply(poll.response, status, type, body);
    if (poll.response.writableLength > 0) poll.response.setTimeout(READ_TIMEOUT_MS);
  }

  #release(poll) {
    clearTimeout(poll.timer);
    this.#waiting.delete(poll.room, poll);
  }
}
