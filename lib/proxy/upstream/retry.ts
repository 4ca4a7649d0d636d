import { Field } from "../../protocols/http/known-fields.js";
import { hasContent, type RequestHead } from "../../protocols/http/message.js";
import type { Failure } from "../failures.js";

export interface RetryDecision {
  /** "same": the endpoint is not to blame, so go there again, on a new connection and at no cost in attempts. */
  retry: "same" | "other" | null;
  /** "unreachable" rests it, and removes it if it speaks TLS. "displaced": another app has its port. */
  endpoint: "fine" | "failing" | "unreachable" | "displaced";
}

/** On which kind of connection the request went out, if it did. */
export type Sent = "nothing" | "fresh" | "pooled";

const SAFE_METHODS = new Set(["GET", "HEAD", "OPTIONS", "TRACE"]);

/** What follows from an attempt that failed before any response. `hasWholeBody`: none of it has been let go. */
export function decideRetry(failure: Failure, request: RequestHead, sent: Sent, hasWholeBody: boolean): RetryDecision {
  switch (failure) {
    case "name_unresolved":
    case "connect_failed":
    case "connect_timeout":
    case "backend_handshake_failed":
    case "backend_untrusted":
      return { retry: "other", endpoint: "unreachable" };
    case "backend_name_mismatch":
      return { retry: "other", endpoint: "displaced" };
    case "backend_not_http2":
      return { retry: "other", endpoint: "failing" };
    case "out_of_sockets":
      return { retry: "other", endpoint: "fine" };
    // In these two no app saw the request.
    case "backend_refused_certificate":
      return { retry: hasWholeBody ? "other" : null, endpoint: "unreachable" };
    case "backend_refused_stream":
      return { retry: !hasWholeBody ? null : sent === "pooled" ? "same" : "other", endpoint: "fine" };
    case "backend_closed":
    case "backend_reset":
      // A backend may close an idle connection at any moment, and one that does so as a request arrives resets it.
      if (sent === "pooled") return { retry: maySendAgain(request) ? "same" : null, endpoint: "fine" };
      return {
        retry: maySendAgain(request) ? "other" : null,
        endpoint: failure === "backend_reset" ? "failing" : "fine",
      };
    default:
      return { retry: null, endpoint: "fine" };
  }
}

/** The backend may have acted on what it was sent. */
function maySendAgain(request: RequestHead): boolean {
  return !hasContent(request) && (SAFE_METHODS.has(request.method) || request.fields.has(Field.IdempotencyKey));
}
