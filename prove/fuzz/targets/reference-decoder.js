import assert from "node:assert/strict";
import hpack from "hpack.js";

/** The decoder of `hpack.js`, with the rules on table sizes that it leaves out (RFC 7541 §4.2). */
export class ReferenceDecoder {
  #decoder = hpack.decompressor.create({ table: { maxSize: 4096 } });
  #size = 4096;
  #limit = 4096;
  #pairs = [];

  constructor() {
    const resize = this.#decoder.updateTableSize.bind(this.#decoder);
    this.#decoder.push = ({ name, value }) => this.#pairs.push([name, value]);
    this.#decoder.updateTableSize = (size) => {
      assert.equal(this.#pairs.length, 0, "a table size follows a field");
      resize((this.#size = size));
    };
  }

  /** @param {number} size which the next block must bring the table down to */
  limitTable(size) {
    this.#limit = Math.min(this.#limit, size);
  }

  /**
   * Throws at what is not HPACK.
   * @param {Buffer} block
   * @returns {[name: string, value: string][]}
   */
  decode(block) {
    this.#pairs = [];
    if (block.length > 0) this.#decoder.write(block);
    this.#decoder.execute();
    assert.ok(this.#size <= this.#limit, "the table is larger than its peer allows");
    this.#limit = 4096;
    return this.#pairs;
  }
}
