import { STATUS_CODES } from "node:http";
import type { RequestHead } from "../protocols/http/message.js";
import { withoutPort } from "../routing/route-key.js";
import type { Client } from "./client.js";
import type { OwnResponse } from "./own-response.js";

/** A certificate authority checks this path over plain HTTP, perhaps before there is any certificate. */
const ACME_CHALLENGE = /^\/\.well-known\/acme-challenge\/[\w-]+$/;

export function httpsLocation({ host, target }: RequestHead, port: number): string {
  return `https://${withoutPort(host)}${port === 443 ? "" : `:${port}`}${target === "*" ? "" : target}`;
}

/** The answer that sends a request to TLS on `port`, or null if it may stay. */
export function redirectToHttps(request: RequestHead, client: Client, port: number | null): OwnResponse | null {
  const { method, target } = request;
  if (port === null || client.isSecure(request) || ACME_CHALLENGE.test(target)) return null;
  // After a 301 a client may turn a POST into a GET, but some old ones know no 308.
  const status = method === "GET" || method === "HEAD" ? 301 : 308;
  return {
    status,
    reason: STATUS_CODES[status] ?? "",
    lines: `Location: ${httpsLocation(request, port)}\r\n`,
    body: Buffer.alloc(0),
  };
}
