/** RFC 9113 §7. SPDY translates them. */
export enum ErrorCode {
  NO_ERROR,
  PROTOCOL_ERROR,
  INTERNAL_ERROR,
  FLOW_CONTROL_ERROR,
  SETTINGS_TIMEOUT,
  STREAM_CLOSED,
  FRAME_SIZE_ERROR,
  REFUSED_STREAM,
  CANCEL,
  COMPRESSION_ERROR,
  CONNECT_ERROR,
  ENHANCE_YOUR_CALM,
  INADEQUATE_SECURITY,
  HTTP_1_1_REQUIRED,
}

/** What the peer sent leaves no way to go on with its connection. */
export class ConnectionError extends Error {
  constructor(
    message: string,
    readonly code = ErrorCode.PROTOCOL_ERROR,
  ) {
    super(message);
  }
}

/** Its message is the setting that holds the limit. */
export class LimitError extends ConnectionError {
  constructor(limit: "limits.control_frames" | "limits.request_head" | "limits.response_head") {
    super(limit, ErrorCode.ENHANCE_YOUR_CALM);
  }
}

export const windowTooLarge = (): ConnectionError =>
  new ConnectionError("a window is too large", ErrorCode.FLOW_CONTROL_ERROR);
