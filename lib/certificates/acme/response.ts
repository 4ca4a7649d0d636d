import type { IncomingHttpHeaders } from "node:http";
import type { ZodType } from "zod";
import { parseJson } from "../../base/json.js";
import { AcmeError, type AcmeErrorKind } from "./error.js";
import { problem, type Problem } from "./resources.js";

/** Let's Encrypt's longest limits last a week. A wrong value must not stop renewals for good. */
const LONGEST_RETRY_MS = 7 * 86_400_000;
const LONGEST_QUOTE = 200;

const KINDS = new Map<string | null, AcmeErrorKind>([
  ["rateLimited", "rate_limited"],
  ["badNonce", "unreachable"],
  ["serverInternal", "unreachable"],
  ["accountDoesNotExist", "account"],
  ["externalAccountRequired", "account"],
  ["userActionRequired", "account"],
]);

export interface Response {
  url: string;
  status: number;
  headers: IncomingHttpHeaders;
  body: string;
}

/** The time that `Retry-After` names. A date is read against the response's own, since the two clocks may differ. */
export function retryAtOf({ headers }: Pick<Response, "headers">, now = Date.now()): number | null {
  const value = headers["retry-after"] ?? "";
  const date = /^[a-z]{3}/i.test(value) ? Date.parse(value.endsWith("GMT") ? value : `${value} GMT`) : NaN;
  const delay = /^\d+$/.test(value) ? Number(value) * 1000 : date - (Date.parse(headers.date ?? "") || now);
  return Number.isNaN(delay) ? null : now + Math.min(Math.max(delay, 0), LONGEST_RETRY_MS);
}

export function bodyOf<T>({ url, body }: Response, schema: ZodType<T>): T {
  const json = parseJson(body);
  const result = schema.safeParse(json);
  if (result.success) return result.data;
  const field = result.error.issues[0].path.join(".");
  const fault = field ? `its \`${field}\` is missing or wrong` : body.slice(0, LONGEST_QUOTE) || "it is empty";
  throw new AcmeError("unreachable", `the answer from ${url} is not ACME: ${fault}`);
}

export function locationOf({ url, headers: { location } }: Response): string {
  const found = location && URL.canParse(location, url) ? new URL(location, url) : null;
  if (found?.protocol !== "https:") throw new AcmeError("unreachable", `the answer from ${url} has no https Location`);
  // The authority compares an account's URL as text.
  return location?.startsWith("https://") ? location : found.href;
}

/** `kind` is for a problem whose type does not say. */
export function problemError(
  { type, detail, subproblems }: Problem,
  kind: AcmeErrorKind,
  retryAt: number | null = null,
): AcmeError {
  const problemType = /^[\w:./-]{1,200}$/.test(type ?? "") ? (type?.replace(/^urn:.*:error:/, "") ?? null) : null;
  const words = [detail, ...(subproblems ?? []).map((one) => one.detail)].filter(Boolean).join("; ");
  const message = words || problemType || "the authority gave no reason";
  return new AcmeError(KINDS.get(problemType) ?? kind, message, { retryAt, problemType });
}

export function responseError(response: Response): AcmeError {
  const { url, status, body } = response;
  const found = problem.safeParse(parseJson(body)).data;
  const isProblem = Boolean(found?.type || found?.detail);
  // Some authorities answer for an order that they have forgotten with a bare 404.
  const isRefusal = status === 404 || (isProblem && status >= 400 && status < 500);
  const kind = status === 429 ? "rate_limited" : isRefusal ? "refused" : "unreachable";
  const detail = `${url} answered ${status} ${body.slice(0, LONGEST_QUOTE)}`;
  return problemError(found && isProblem ? found : { detail }, kind, retryAtOf(response));
}
