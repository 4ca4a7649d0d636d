import { Field } from "../http1/known-fields.js";
import { hasContent, type RequestHead } from "../http1/message.js";
import type { Failure } from "./failures.js";

export interface Verdict {
  /** "same": the endpoint is not to blame, so go there again, on a new connection and at no cost in attempts. */
  retry: "same" | "other" | null;
  rest: boolean;
}

const SAFE_METHODS = new Set(["GET", "HEAD", "OPTIONS", "TRACE"]);

/** What follows from an attempt that failed before any response. */
export function judge(failure: Failure, request: RequestHead, wasPooled: boolean): Verdict {
  switch (failure) {
    case "name_unresolved":
    case "connect_failed":
    case "connect_timeout":
      return { retry: "other", rest: true };
    case "out_of_sockets":
    case "backend_tls_unsupported":
      return { retry: "other", rest: false };
    case "backend_closed":
    case "backend_reset":
      // A backend may close an idle connection at any moment, and one that does so as a request arrives resets it.
      if (wasPooled) return { retry: maySendAgain(request) ? "same" : null, rest: false };
      if (failure === "backend_reset") return { retry: null, rest: true };
      return { retry: maySendAgain(request) ? "other" : null, rest: false };
    default:
      return { retry: null, rest: false };
  }
}

/** The backend may have acted on what it was sent, and no body is kept. */
function maySendAgain(request: RequestHead): boolean {
  return !hasContent(request) && (SAFE_METHODS.has(request.method) || request.fields.has(Field.IdempotencyKey));
}
