import { Fields } from "#lib/protocols/http/fields";
import { Backend, Endpoint } from "#lib/routing/backend";
import { Route } from "#lib/routing/route";
import { clock } from "#lib/base/clock";

// The clock starts with the process. In a young one a record's times would be negative, which stands for "never".
clock.now += 1000;

export const endpointAt = (port, spec) =>
  new Endpoint({ host: "10.0.0.5", port, ...spec }, new Backend("10.0.0.5", port));

export const linesOf = (fields) =>
  Object.entries(fields)
    .map(([name, value]) => `${name}: ${value}\r\n`)
    .join("");

/** A request that has just ended after `ms`. Times in `attempts` count from its start. */
export function record({ ms = 250, request, fields = {}, attempts, ...rest } = {}) {
  const startedAt = clock.now - ms;
  const { count = 1, endpoint = endpointAt(61001), localAddress = "", ...offsets } = attempts ?? {};
  const times = Object.entries({ firstAt: 1, startedAt: 1, connectedAt: 1, answeredAt: 200, ...offsets });
  const text = linesOf(fields);
  return {
    client: { address: "192.0.2.7", port: 50123 },
    request: {
      ...{ method: "GET", host: "a.test", target: "/", protocol: "HTTP/1.1" },
      fields: new Fields(text, 0, text.length, [], 0),
      ...request,
    },
    requestId: "id-1",
    startedAt,
    clientClosedAt: -1,
    route: attempts === null ? null : new Route("a.test", [endpoint]),
    attempts:
      attempts === null
        ? null
        : {
            ...{ count, endpoint, localAddress },
            ...Object.fromEntries(times.map(([name, after]) => [name, after === -1 ? -1 : startedAt + after])),
          },
    ...{ sentLines: "", status: 200, routerError: "", bytesIn: 3, bytesOut: 5, headBytesOut: 100 },
    ...rest,
  };
}
