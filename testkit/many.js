/**
 * @template T
 * @param {number} count
 * @param {(index: number) => T} make
 * @returns {T[]}
 */
export function listOf(count, make) {
  return Array.from({ length: count }, (_, index) => make(index));
}

/**
 * @template T
 * @param {number} count
 * @param {(index: number) => Promise<T>} start
 * @param {number} [width] how many are under way at a time
 * @returns {Promise<T[]>}
 */
export async function many(count, start, width = count) {
  const results = [];
  let next = 0;
  const lane = async () => {
    for (let index; (index = next++) < count;) results[index] = await start(index);
  };
  const lanes = listOf(Math.min(width, count), lane);
  // None may go on opening connections once its step has failed.
  await Promise.allSettled(lanes);
  await Promise.all(lanes);
  return results;
}

/**
 * @param {number} count
 * @param {string} [value]
 * @returns {Record<string, string>} that many header fields
 */
export function numberedFields(count, value = "1") {
  return Object.fromEntries(listOf(count, (index) => [`f${index}`, value]));
}
