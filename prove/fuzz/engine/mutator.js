import { parseJson } from "#lib/base/json";

const EDGE_BYTES = "\0\x01\t\n\r \x7d\x7e\x7f\x80\xa0\xff09";

/** Makes new inputs of those in the corpus. It works on text, one character a byte. */
export class Mutator {
  /**
   * @param {import("../parts.js").Target} target
   * @param {string[]} corpus
   * @param {import("../../../testkit/random.js").Random} random
   */
  constructor(target, corpus, random) {
    Object.assign(this, { target, corpus, random });
  }

  /** @returns {string} */
  next() {
    const { target, random } = this;
    let text = this.#parent();
    for (let edits = random.pick([1, 1, 2, 2, 4, 8]); edits > 0; edits--) {
      const isOnBytes = random.below(4) < (target.values ? 1 : 3);
      text = (isOnBytes ? this.#editBytes(text) : this.#editRecords(text)).slice(0, target.longest);
    }
    return text;
  }

  /** @returns {string} the shorter of two, since short inputs run faster */
  #parent() {
    const [one, other] = [this.random.pick(this.corpus), this.random.pick(this.corpus)];
    return one.length < other.length ? one : other;
  }

  /**
   * @param {string} text
   * @returns {string}
   */
  #editBytes(text) {
    const { random, target } = this;
    const at = random.below(text.length + 1);
    const span = 1 + random.below(random.pick([2, 8, 64]));
    const put = (piece, removed) => text.slice(0, at) + piece + text.slice(at + removed);
    const putByte = (byte) => put(String.fromCharCode(byte & 0xff), 1);
    switch (random.below(10)) {
      case 0:
        return putByte(text.charCodeAt(at) ^ (1 << random.below(8)));
      case 1:
        return putByte(text.charCodeAt(at) + random.below(9) - 4);
      case 2:
        return putByte(random.below(256));
      case 3:
        return put(random.pick(EDGE_BYTES), random.below(2));
      case 4:
        return put("", span);
      case 5:
        return put(
          text.slice(at, at + span).repeat(random.below(50) === 0 ? random.below(target.longest / span) : 1),
          0,
        );
      case 6: {
        const other = this.#parent();
        const from = random.below(other.length);
        return put(other.slice(from, from + span), random.pick([0, span]));
      }
      default: {
        const word = random.pick(target.words);
        return put(word, random.pick([0, word.length, span]));
      }
    }
  }

  /**
   * @param {string} text
   * @returns {string}
   */
  #editRecords(text) {
    const { random, target } = this;
    const records = text.split(target.separator);
    const at = random.below(records.length);
    const edit = random.below(target.values ? 10 : 4);
    if (edit === 0) records.splice(at, 1);
    else if (edit === 1) records.splice(at + 1, 0, random.pick(records));
    else if (edit < 4) records.splice(at + 1, 0, random.pick(this.#parent().split(target.separator)));
    else records[at] = records[at].replace(/\{.*/s, (json) => JSON.stringify(this.#editValue(parseJson(json) ?? {})));
    return records.join(target.separator);
  }

  /**
   * @param {unknown} value
   * @returns {unknown}
   */
  #editValue(value) {
    const { random, target } = this;
    if (typeof value === "string" && random.below(3) > 0) return this.#editBytes(value);
    if (typeof value !== "object" || value === null || random.below(16) === 0) return random.pick(target.values);
    const entries = Object.entries(value);
    const at = random.below(entries.length);
    const edit = entries.length === 0 ? 0 : random.below(8);
    if (edit === 0) entries.push([random.pick(target.words), random.pick(target.values)]);
    else if (edit === 1) entries.splice(at, 1);
    else entries[at][1] = this.#editValue(entries[at][1]);
    return Array.isArray(value) ? entries.map(([, member]) => member) : Object.fromEntries(entries);
  }
}
