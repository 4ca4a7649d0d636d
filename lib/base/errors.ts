/** An error for the operator: one or two lines that name the cause and the fix. It is printed without a stack. */
export class OperatorError extends Error {
  /** @param status 2 for wrong usage or configuration, otherwise 1. */
  constructor(
    message: string,
    readonly status: 1 | 2 = 1,
  ) {
    super(message);
  }
}

export class UsageError extends OperatorError {
  constructor(message: string) {
    super(message, 2);
  }
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** The system's name for an error, such as ENOENT. */
export function codeOf(error: unknown): string | undefined {
  const code = (error as { code?: unknown } | null | undefined)?.code;
  return typeof code === "string" ? code : undefined;
}
