// The parts of RFC 8555 section 7.1 and RFC 9773 that the client reads.
import * as z from "zod";

const url = z.string().max(2048).startsWith("https://");
const identifier = z.object({ value: z.string() });
const time = z.string().transform(Date.parse).pipe(z.number());

export const problem = z.object({
  type: z.string().nullish(),
  detail: z.string().nullish(),
  subproblems: z.array(z.object({ detail: z.string().nullish() })).nullish(),
});

export const directory = z.object({
  newNonce: url,
  newAccount: url,
  newOrder: url,
  renewalInfo: url.nullish(),
  meta: z
    .object({ externalAccountRequired: z.boolean().nullish(), profiles: z.record(z.string(), z.unknown()).nullish() })
    .nullish(),
});

export const order = z.object({
  status: z.string(),
  identifiers: z.array(identifier),
  authorizations: z.array(url).max(100),
  finalize: url,
  certificate: url.nullish(),
  error: problem.nullish(),
});

export const authorization = z.object({
  status: z.string(),
  identifier,
  wildcard: z.boolean().nullish(),
  challenges: z
    .array(
      z.object({ type: z.string(), url, status: z.string(), token: z.string().nullish(), error: problem.nullish() }),
    )
    .nullish()
    .transform((challenges) => challenges ?? []),
});

export const renewalInfo = z.object({
  suggestedWindow: z.object({ start: time, end: time }).refine(({ start, end }) => start < end),
});

export type Problem = z.infer<typeof problem>;
export type Directory = z.infer<typeof directory>;
export type Order = z.infer<typeof order>;
export type Authorization = z.infer<typeof authorization>;
