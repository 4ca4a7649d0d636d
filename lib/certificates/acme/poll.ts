import { setTimeout as sleep } from "node:timers/promises";
import type { ZodType } from "zod";
import { AcmeError, hasKind } from "./error.js";
import { bodyOf, type Response, retryAtOf } from "./response.js";
import type { Session } from "./session.js";

const FIRST_PAUSE_MS = 100;
const LONGEST_PAUSE_MS = 5000;
const POLL_TIMEOUT_MS = 300_000;
const READ_RETRY_PAUSES_MS = [200, 1000];

/** A POST-as-GET. It outlasts a brief fault, since giving up would withdraw a challenge that is being validated. */
export async function read(session: Session, url: string): Promise<Response> {
  for (const pause of READ_RETRY_PAUSES_MS) {
    try {
      return await session.post(url);
    } catch (error) {
      if (!hasKind(error, "unreachable", "rate_limited")) throw error;
      const asked = error.retryAt === null ? null : error.retryAt - Date.now();
      if (asked === null ? error.kind === "rate_limited" : asked > LONGEST_PAUSE_MS) throw error;
      await sleep(Math.max(pause, asked ?? 0), null, { signal: session.signal });
    }
  }
  return session.post(url);
}

/** Reads a resource until its status is none of `waiting`. `last` is the response that set it going. */
export async function poll<T extends { status: string }>(
  session: Session,
  url: string,
  schema: ZodType<T>,
  waiting: string[],
  last?: Response,
): Promise<T> {
  const deadline = performance.now() + POLL_TIMEOUT_MS;
  for (let pause = FIRST_PAUSE_MS; ; pause = Math.min(2 * pause, LONGEST_PAUSE_MS)) {
    const retryAt = last ? retryAtOf(last) : null;
    const wait = Math.max(pause, (retryAt ?? 0) - Date.now());
    if (performance.now() + wait > deadline) {
      throw new AcmeError("unreachable", `the authority is still working on ${url}`, { retryAt });
    }
    await sleep(wait, null, { signal: session.signal });
    last = await read(session, url);
    const resource = bodyOf(last, schema);
    if (!waiting.includes(resource.status)) return resource;
  }
}
