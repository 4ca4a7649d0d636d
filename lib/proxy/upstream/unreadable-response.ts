import type { Failure } from "../failures.js";
import type { ParseFailure } from "../../protocols/http/message.js";

/** How a response that could not be read is logged. A field's value may be a secret, so only its name is given. */
export function unreadableResponse(cause: ParseFailure, fieldName: string): [Failure, detail: string] {
  if (cause === "head_too_large" || cause === "target_too_long") return ["response_head_too_large", ""];
  return ["bad_response", fieldName === "" ? cause : `${cause} in ${fieldName}`];
}
