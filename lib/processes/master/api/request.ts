import { createHash, timingSafeEqual } from "node:crypto";
import type { IncomingMessage } from "node:http";
import { UsageError } from "../../../base/errors.js";
import { parseJson } from "../../../base/json.js";
import { HttpError } from "./errors.js";
import { check, routeUri } from "./fields.js";
import type { Operation } from "./operation.js";

/** Room for a route with thousands of targets. */
export const MAX_BODY = 256 * 1024;
/** No body has half as many levels, and code that walks one must not run out of stack. */
const MAX_DEPTH = 16;

const digest = (text: string): Buffer => createHash("sha256").update(text).digest();

/** Digests are compared, so that the time tells nothing of the token's length either. */
export function hasToken({ headers }: IncomingMessage, token: string | null): boolean {
  const offered = /^Bearer +(\S+)$/i.exec(headers.authorization ?? "")?.[1];
  return offered !== undefined && token !== null && timingSafeEqual(digest(offered), digest(token));
}

export function findOperation(operations: Operation[], { method, url = "" }: IncomingMessage): [Operation, string] {
  const segments = url.split("?", 1)[0].split("/");
  const atPath = operations.filter(({ path }) => {
    const wanted = path.split("/");
    return wanted.length === segments.length && wanted.every((one, at) => one === "{uri}" || one === segments[at]);
  });
  if (atPath.length === 0) {
    throw new HttpError(404, "there is no such call\nWrite a route's / as %2F. /v1/openapi.json lists the calls.");
  }
  const operation = atPath.find((one) => one.method === method);
  if (!operation) {
    const allowed = atPath.map((one) => one.method).join(", ");
    throw new HttpError(405, `this path takes only ${allowed}`, { Allow: allowed });
  }
  const at = operation.path.split("/").indexOf("{uri}");
  return [operation, at === -1 ? "" : check(routeUri, decode(segments[at]), "uri")];
}

function decode(segment: string): string {
  try {
    return decodeURIComponent(segment);
  } catch {
    throw new UsageError("uri: this is not percent-encoded UTF-8");
  }
}

/** Any `Content-Type` will do, since `curl -d` names a form's. A browser cannot add the token across sites. */
export async function readBody(request: IncomingMessage): Promise<unknown> {
  const pieces: Buffer[] = [];
  let size = 0;
  await new Promise((resolve, reject) => {
    request.on("data", (piece: Buffer) => {
      size += piece.length;
      if (size <= MAX_BODY) pieces.push(piece);
      else reject(new HttpError(413, `the body is over the limit of ${MAX_BODY} bytes`));
    });
    request.on("end", resolve).on("error", () => reject(new UsageError("the body was cut short")));
  });
  if (size === 0) return undefined;
  const body = parseJson(Buffer.concat(pieces).toString());
  if (body === undefined) throw new UsageError("the body is not JSON");
  refuseOddShapes(body, []);
  return body;
}

function refuseOddShapes(value: unknown, path: string[]): void {
  if (path.length > MAX_DEPTH) throw new UsageError(`${path[0]}: this is nested more than ${MAX_DEPTH} deep`);
  if (typeof value !== "object" || value === null) return;
  for (const [key, member] of Object.entries(value)) {
    if (key === "__proto__") throw new UsageError(`${[...path, key].join(".")}: no key may have this name`);
    refuseOddShapes(member, [...path, key]);
  }
}
