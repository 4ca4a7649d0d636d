import { messageOf } from "../../base/errors.js";
import { escapeControls } from "../../base/terminal.js";

const LONGEST_MESSAGE = 2000;

export type AcmeErrorKind =
  /** The authority limits us. */
  | "rate_limited"
  /** It is down, too slow or makes no sense. An order that was placed can be resumed. */
  | "unreachable"
  /** It could not confirm that the name is ours. */
  | "validation"
  /** It will not issue this certificate, or issued another. */
  | "refused"
  /** It does not accept the account, for any name. */
  | "account"
  /** The fault is on this machine: the DNS hook, the disk or the ACME process. */
  | "local";

export interface AcmeFailure {
  kind: AcmeErrorKind;
  message: string;
  /** From `Retry-After`. */
  retryAt: number | null;
  /** As in `rateLimited`: the authority's type of problem, without ACME's prefix. */
  problemType: string | null;
}

/** Its message is one line of bounded length, whatever the authority or a hook wrote. */
export class AcmeError extends Error implements AcmeFailure {
  readonly retryAt: number | null;
  readonly problemType: string | null;

  constructor(
    readonly kind: AcmeErrorKind,
    message: string,
    { retryAt = null, problemType = null }: Partial<AcmeFailure> = {},
  ) {
    super(escapeControls(message.replace(/\s+/g, " ").trim()).slice(0, LONGEST_MESSAGE));
    this.retryAt = retryAt;
    this.problemType = problemType;
  }

  static from(failure: AcmeFailure): AcmeError {
    return new AcmeError(failure.kind, failure.message, failure);
  }
}

/** An error as plain data, for another process. */
export function failureOf(error: unknown): AcmeFailure {
  const { kind, message, retryAt, problemType } =
    error instanceof AcmeError ? error : new AcmeError("local", messageOf(error));
  return { kind, message, retryAt, problemType };
}

export function hasKind(error: unknown, ...kinds: AcmeErrorKind[]): error is AcmeError {
  return error instanceof AcmeError && kinds.includes(error.kind);
}
