// Every body is made of whole messages, so a boundary in the wrong place turns up as one of them.
import { createHash } from "node:crypto";

/** In units of about 100 bytes. The two largest are relayed, and the last fills a socket. */
export const SIZES = [0, 1, 16, 1024, 8192];

/**
 * @param {import("../../testkit/random.js").Random} random
 * @returns {number}
 */
export function pickSize(random) {
  if (random.oneIn(8)) return random.oneIn(12) ? 8192 : 1024;
  return random.pick([0, 1, 1, 1, 16]);
}

/**
 * @param {string} host
 * @param {string} token of the request that carries it
 * @returns {string} a unit of a request's body
 */
export function decoyRequest(host, token) {
  return `GET /smuggled/${token} HTTP/1.1\r\nHost: ${host}\r\nX-Vcap-Request-Id: smuggled\r\nContent-Length: 0\r\n\r\n`;
}

/**
 * @param {string} id the router's, for the request that it answers
 * @returns {string} a unit of a response's body
 */
export function decoyResponse(id) {
  return `HTTP/1.1 299 Smuggled\r\nX-Inside: ${id}\r\nContent-Length: 0\r\n\r\n`;
}

/**
 * @param {string} body
 * @returns {string}
 */
export function digest(body) {
  return createHash("sha1").update(body, "latin1").digest("hex");
}

/**
 * @param {string} slice
 * @returns {string} a copy, which does not keep the whole text alive
 */
export function detach(slice) {
  return Buffer.from(slice, "latin1").toString("latin1");
}
