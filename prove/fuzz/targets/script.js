/** Parts the steps of a script. With no lengths in it, a script stays one however it is mutated. */
export const SEPARATOR = "\xfe\xfd";

/**
 * @param {Buffer} input
 * @param {Record<string, unknown>} actions by the letter that a step starts with
 * @returns {[letter: string, rest: string][]}
 */
export function stepsOf(input, actions) {
  const steps = input.toString("latin1").split(SEPARATOR);
  return steps.filter((step) => Object.hasOwn(actions, step[0])).map((step) => [step[0], step.slice(1)]);
}

/**
 * @param {...unknown} messages
 * @returns {string} a line of JSON for each
 */
export function lines(...messages) {
  return messages.map((message) => `${JSON.stringify(message)}\n`).join("");
}

export const bytesOf = (text) => Buffer.from(text, "latin1");
export const byteAt = (text, at) => text.charCodeAt(at) || 0;
/** Fields are `name=value`, with `|` between them. */
export const pairsOf = (text) => text.split("|").map((field) => /^([^=]*)=?(.*)$/s.exec(field).slice(1));
