import { OperatorError } from "../../../base/errors.js";
import { RevisionMismatch } from "../../../registry/declared.js";

/** An error with a status of HTTP's own. Any other `OperatorError` is a 400 or a 409. */
export class HttpError extends OperatorError {
  constructor(
    readonly httpStatus: number,
    message: string,
    readonly fields: Record<string, string> = {},
  ) {
    super(message, httpStatus === 400 ? 2 : 1);
  }
}

export function httpStatusOf(error: unknown): number {
  if (error instanceof HttpError) return error.httpStatus;
  if (error instanceof RevisionMismatch) return 412;
  if (!(error instanceof OperatorError)) return 500;
  return error.status === 2 ? 400 : 409;
}
