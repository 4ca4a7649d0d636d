/** The system's name for an error, such as ECONNRESET, or one of those below. */
export type Fault = string;
/** The peer took none of the bytes that waited for it, for as long as its stall limit allows. */
export const STALLED: Fault = "STALLED";
export const TLS_FAILED: Fault = "TLS_FAILED";
export const TLS_UNTRUSTED: Fault = "TLS_UNTRUSTED";
export const TLS_WRONG_NAME: Fault = "TLS_WRONG_NAME";
/** The peer would not accept our certificate, or the lack of one. TLS 1.3 says so only after the handshake. */
export const TLS_REFUSED: Fault = "TLS_REFUSED";
