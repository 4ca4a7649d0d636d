const hashOf = (text) => {
  let hash = 0x811c9dc5;
  for (let at = 0; at < text.length; at++) hash = Math.imul(hash ^ text.charCodeAt(at), 0x01000193);
  return hash;
};

/** Repeatable choices. Each actor has a generator of its own, so that its choices do not depend on the others' timing. */
export class Random {
  #name;
  #state;

  /** @param {string | number} name */
  constructor(name) {
    this.#name = String(name);
    this.#state = hashOf(this.#name);
  }

  /** @type {(name: string | number) => Random} The same name gives the same sequence, whatever has been drawn. */
  fork(name) {
    return new Random(`${this.#name}/${name}`);
  }

  /** @returns {number} from 0 to just under 1: a counter, mixed by MurmurHash3's last step */
  fraction() {
    let bits = (this.#state = (this.#state + 0x9e3779b9) | 0);
    bits = Math.imul(bits ^ (bits >>> 16), 0x85ebca6b);
    bits = Math.imul(bits ^ (bits >>> 13), 0xc2b2ae35);
    return ((bits ^ (bits >>> 16)) >>> 0) / 2 ** 32;
  }

  /** @type {(bound: number) => number} A whole number from 0 to just below `bound`. */
  below(bound) {
    return Math.floor(this.fraction() * bound);
  }

  /** @type {(least: number, most: number) => number} */
  between(least, most) {
    return least + this.below(most - least + 1);
  }

  /** @type {(share: number) => boolean} */
  chance(share) {
    return this.fraction() < share;
  }

  /** @type {(count: number) => boolean} */
  oneIn(count) {
    return this.below(count) === 0;
  }

  /** @type {<T>(choices: ArrayLike<T>) => T} */
  pick(choices) {
    return choices[this.below(choices.length)];
  }

  /** @type {<T>(choices: [weight: number, choice: T][]) => T} */
  weigh(choices) {
    let draw = this.fraction() * choices.reduce((sum, [weight]) => sum + weight, 0);
    return (choices.find(([weight]) => (draw -= weight) < 0) ?? choices[0])[1];
  }

  /** @type {<T>(items: T[]) => T[]} */
  shuffle(items) {
    const left = [...items];
    return items.map(() => left.splice(this.below(left.length), 1)[0]);
  }
}
