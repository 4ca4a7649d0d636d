/**
 * What `targets/PART.js` exports as `target`.
 * @typedef {object} Target
 * @property {(input: Buffer) => unknown} run throws, or rejects, if the input breaks a promise
 * @property {string[]} seeds like all text here, one character a byte
 * @property {string[]} words what mutations put in
 * @property {string} separator parts the records that mutations repeat, drop and swap
 * @property {unknown[]} [values] what mutations put into records that hold JSON
 * @property {number} longest the most bytes in an input
 */

const BEHIND_STREAMS = [
  ...["proxy/downstream/multiplexed-", "proxy/downstream/stream-downstream", "transport/link-duplex"],
  ...["proxy/exchange", "proxy/stream-side", "protocols/http1/translate", "proxy/upstream/http1-"],
];

/** The parts that are written in TypeScript, each with the modules of `lib/` whose branches guide it. */
export const GUIDES = {
  http: ["protocols/http/", "protocols/http1/"],
  frames: ["protocols/websocket/"],
  proxy: ["protocols/proxy-header"],
  bus: ["registry/", "routing/"],
  table: ["registry/", "routing/route-key"],
  "handover-lines": ["processes/worker/tunnels/"],
  spdy: ["protocols/spdy/", "proxy/downstream/spdy-", ...BEHIND_STREAMS],
  http2: ["protocols/http2/", "proxy/downstream/http2-", ...BEHIND_STREAMS],
  "client-hello": ["transport/portable/client-hello"],
};
