// What the Node apps behind thor and slam share. Each prints its port, and answers every line of input with its counts.
import { createInterface } from "node:readline";
import { parseArgs } from "node:util";

/** A contender that left one out would be doing less work than the others. */
const REQUIRED_FIELDS = [
  "x-forwarded-for",
  "x-forwarded-proto",
  "x-vcap-request-id",
  "x-request-start",
  "x-cf-instanceid",
];

const { values: flags } = parseArgs({
  options: { port: { type: "string", default: "0" }, proxied: { type: "boolean", default: false } },
});

/**
 * @param {import("node:http").IncomingMessage} request
 * @returns {string | undefined} why the request must be refused
 */
export function objectionTo({ headers }) {
  const missing = flags.proxied && REQUIRED_FIELDS.find((name) => !headers[name]);
  return missing ? `the backend got no ${missing}` : undefined;
}

/**
 * @param {import("node:http").Server} server
 * @param {Record<string, number>} counts
 */
export function serve(server, counts) {
  // An idle connection that the app closed could cross a proxy's next request.
  server.keepAliveTimeout = 0;
  server.listen({ host: "127.0.0.1", port: Number(flags.port), backlog: 4096 }, () => {
    console.log(JSON.stringify({ port: server.address().port }));
  });
  createInterface({ input: process.stdin }).on("line", () => console.log(JSON.stringify(counts)));
}
