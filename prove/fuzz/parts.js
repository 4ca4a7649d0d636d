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
  ...["fronts/multiplexed-", "fronts/stream-front", "transport/link-duplex"],
  ...["exchange/exchange", "exchange/stream-side", "http1/translate", "upstreams/http1-"],
];

/** The parts that are written in TypeScript, each with the modules of `lib/` whose branches guide it. */
export const GUIDES = {
  http: ["http1/"],
  frames: ["websocket/"],
  proxy: ["fronts/proxy-header"],
  bus: ["registry/", "routing/", "cluster/messages", "cluster/setting"],
  table: ["registry/", "routing/route-key", "master/table/"],
  "handover-lines": ["worker/tunnels/"],
  spdy: ["spdy/", "fronts/spdy-", ...BEHIND_STREAMS],
  http2: ["http2/", "fronts/http2-", ...BEHIND_STREAMS],
  "client-hello": ["transport/portable/client-hello"],
};
