/**
 * A row of the cost scenario.
 * @typedef {object} Row
 * @property {string} title
 * @property {"cpu" | "memory"} measure
 * @property {import("./harness/load.js").Plan} plan in a memory row, `--tunnels` sets the connections
 * @property {string[]} [contenders] those that can take part, if not all
 * @property {string[]} [rivals] those that router2g's ratio is taken against, if not nginx and HAProxy
 * @property {string} [yardstick] a contender that a second ratio is taken against
 */

// The peers' configurations have a section for each of these paths, tuned for it.
const REQUEST = { workload: "get", path: "/small", bytes: 64, connections: 64 };
const MULTIPLEXED = { ...REQUEST, tls: true, connections: 16, streams: 8 };
const DOWNLOAD = { workload: "get", path: "/large", bytes: 1 << 20, connections: 8 };
const ROUND_TRIP = { workload: "echo", path: "/socket", bytes: 100, connections: 100 };
const CONNECT = { workload: "connect", path: "/socket", bytes: 100, connections: 32 };

/** @type {Record<string, Row>} */
export const ROWS = {
  http: { title: "HTTP request, µs", measure: "cpu", plan: REQUEST },
  "http-tls": { title: "HTTP request over TLS, µs", measure: "cpu", plan: { ...REQUEST, tls: true } },
  h2: {
    title: "HTTP/2 request over TLS, µs",
    measure: "cpu",
    plan: { ...MULTIPLEXED, protocol: "h2" },
    contenders: ["native", "portable", "nginx", "haproxy", "caddy"],
    yardstick: "caddy",
  },
  spdy: {
    title: "SPDY/3.1 request over TLS, µs",
    measure: "cpu",
    plan: { ...MULTIPLEXED, protocol: "spdy/3.1" },
    contenders: ["native", "portable"],
  },
  download: { title: "1 MB download, µs", measure: "cpu", plan: DOWNLOAD },
  ws: { title: "WebSocket round trip, µs", measure: "cpu", plan: ROUND_TRIP },
  "ws-tls": { title: "WebSocket round trip over TLS, µs", measure: "cpu", plan: { ...ROUND_TRIP, tls: true } },
  connect: { title: "Connect, upgrade, close, µs", measure: "cpu", plan: CONNECT },
  "connect-tls": { title: "Connect, upgrade, close over TLS, µs", measure: "cpu", plan: { ...CONNECT, tls: true } },
  idle: { title: "Idle tunnel, KB", measure: "memory", plan: ROUND_TRIP },
  "idle-tls": { title: "Idle tunnel over TLS, KB", measure: "memory", plan: { ...ROUND_TRIP, tls: true } },
};
