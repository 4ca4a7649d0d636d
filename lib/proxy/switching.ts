// What turns a request into a tunnel.
import { splitList } from "../protocols/http/grammar.js";
import { Field } from "../protocols/http/known-fields.js";
import type { RequestHead, ResponseHead } from "../protocols/http/message.js";
import type { Applicant } from "./limits/limiter.js";
import type { RequestRecord } from "../observe/request-record.js";
import type { TunnelLabel } from "../transport/tunnels.js";
import type { Attempts } from "./attempts.js";
import type { Proxy } from "./sides.js";

/** What a 101 switches to, or null if the client did not offer it. */
export function agreedProtocol(request: RequestHead, response: ResponseHead): string | null {
  const protocol = response.fields.get(Field.Upgrade) ?? "";
  const offered = splitList(request.upgrade?.toLowerCase() ?? "");
  return protocol !== "" && splitList(protocol.toLowerCase()).every((name) => offered.includes(name)) ? protocol : null;
}

/** Counts a new tunnel, which takes over the request's place under the limits. */
export function labelTunnel(
  { limiter, accessLog, counters }: Proxy,
  request: Applicant & RequestRecord,
  { course, endpoint }: Attempts,
  protocol: string,
): TunnelLabel {
  const note = limiter.onTunnelOpened(request, course.route.key, accessLog?.tunnelNote(request) ?? "");
  const hasFrames = protocol.toLowerCase() === "websocket";
  const kind = !hasFrames ? "other" : course.pin === null ? "websocket" : "sticky";
  return { group: counters.tunnels.open(course.route.key, endpoint.backend.address, kind), hasFrames, note };
}
