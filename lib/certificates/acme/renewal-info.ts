import type { Client } from "./client.js";
import { hasKind } from "./error.js";
import type { RenewalInfo } from "./job.js";
import * as resources from "./resources.js";
import { bodyOf, retryAtOf } from "./response.js";
import { renewalId } from "./x509.js";

const SOONEST_CHECK_MS = 60_000;
const USUAL_CHECK_MS = 6 * 3_600_000;
const LATEST_CHECK_MS = 24 * 3_600_000;

/** RFC 9773 section 4. Null if the authority has no ARI, or does not know the certificate. */
export async function fetchRenewalInfo(
  client: Client,
  chain: string,
  signal: AbortSignal,
): Promise<RenewalInfo | null> {
  const { renewalInfo } = await client.directory();
  const id = renewalId(chain);
  if (!renewalInfo || !id) return null;
  try {
    const response = await client.send("GET", `${renewalInfo.replace(/\/$/, "")}/${id}`, signal);
    const now = Date.now();
    const delay = (retryAtOf(response, now) ?? now + USUAL_CHECK_MS) - now;
    const retryAt = now + Math.min(Math.max(delay, SOONEST_CHECK_MS), LATEST_CHECK_MS);
    return { ...bodyOf(response, resources.renewalInfo).suggestedWindow, retryAt };
  } catch (error) {
    if (hasKind(error, "refused")) return null;
    throw error;
  }
}
