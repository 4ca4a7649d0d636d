import { createHash, randomBytes } from "node:crypto";
import { forEachField, type FieldLines } from "../http/fields.js";
import type { RawFields } from "../http1/translate.js";

/** RFC 6455 §1.3. */
const KEY_SUFFIX = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11";

/** Turns HTTP/2's WebSocket handshake (RFC 8441), which has no key, into HTTP/1.1's, and the answer back. */
export class ExtendedConnect {
  private readonly key = randomBytes(16).toString("base64");

  asGet(raw: RawFields): RawFields {
    const fields = [":method", "GET"];
    for (let at = 0; at < raw.length; at += 2) {
      if (raw[at] !== ":method" && raw[at] !== "sec-websocket-key") fields.push(raw[at], raw[at + 1]);
    }
    return [...fields, "sec-websocket-key", this.key];
  }

  /** `lines` are those of the backend's 101. The client never saw the key, so it cannot check them itself. */
  isAnsweredBy(lines: FieldLines): boolean {
    const answers: string[] = [];
    forEachField(lines, (name, value) => name === "sec-websocket-accept" && answers.push(value));
    const expected = createHash("sha1").update(`${this.key}${KEY_SUFFIX}`).digest("base64");
    return answers.join() === expected;
  }
}
