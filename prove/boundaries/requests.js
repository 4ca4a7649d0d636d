// What a client asks for, whichever protocol carries it.
import { decoyRequest, pickSize } from "./payloads.js";

/**
 * What the real backends do with a request. With `early` and `refuse` they answer without reading its body.
 */
const MANNERS = [...Array(6).fill("read"), "chunked", "chunked", "early", "refuse", "204", "304", "hint", "close"];
const METHODS = ["GET", "GET", "POST", "POST", "POST", "PUT", "HEAD", "DELETE", "OPTIONS"];

/**
 * @typedef {object} Draft
 * @property {string} method
 * @property {string} host
 * @property {string} target
 * @property {[string, string][]} fields
 * @property {string | null} body
 */

/**
 * @param {import("../../testkit/random.js").Random} random
 * @param {string[]} hosts
 * @param {string} token which no other request of the run has
 * @param {boolean} needsBody
 * @returns {Draft}
 */
export function draftRequest(random, hosts, token, needsBody) {
  const [method, host] = [random.pick(METHODS), random.pick(hosts)];
  const hasBody = needsBody || method.startsWith("P") || random.oneIn(4);
  const body = hasBody ? decoyRequest(host, token).repeat(pickSize(random) || Number(needsBody)) : null;
  const fields = [
    ["x-manner", random.pick(MANNERS)],
    ["x-size", String(pickSize(random))],
  ];
  if (random.oneIn(hasBody ? 6 : 30)) fields.push(["expect", "100-continue"]);
  if (random.oneIn(12)) fields.push(["te", "trailers"]);
  return { method, host, target: `/${token}`, fields, body };
}
