import { ErrorCode } from "../streams/errors.js";
import type { FrameOutput } from "../streams/frame-output.js";

/** The control bit and the version. SPDY/3.1 is version 3 too: it differs only in having a window for the connection. */
export const CONTROL = 0x8003;
export const HEAD_LENGTH = 8;
export const FLAGS_AT = 4;
export const FIN = 0x01;
/** On a SYN_STREAM: its sender will take no reply. */
export const UNIDIRECTIONAL = 0x02;
export const DEFAULT_WINDOW = 64 * 1024;

export const enum SpdyFrame {
  Data = -1,
  SynStream = 1,
  SynReply = 2,
  Reset = 3,
  Settings = 4,
  Ping = 6,
  GoAway = 7,
  Headers = 8,
  WindowUpdate = 9,
}

export const enum SpdySetting {
  MaxStreams = 4,
  InitialWindow = 7,
}

export const INVALID_STREAM = 2;
const INTERNAL_ERROR = 6;
const RESET_STATUSES = new Map([
  [ErrorCode.PROTOCOL_ERROR, 1],
  [ErrorCode.REFUSED_STREAM, 3],
  [ErrorCode.NO_ERROR, 5],
  [ErrorCode.FLOW_CONTROL_ERROR, 7],
  [ErrorCode.STREAM_CLOSED, 9],
]);

export function resetStatus(code: ErrorCode): number {
  return RESET_STATUSES.get(code) ?? INTERNAL_ERROR;
}

/** GOAWAY knows only HTTP/2's first three codes. */
export function goAwayStatus(code: ErrorCode): number {
  return code <= ErrorCode.INTERNAL_ERROR ? code : ErrorCode.PROTOCOL_ERROR;
}

/** The payload is numbers of four bytes, and then `restLength` bytes that the caller adds. */
export function writeControl(output: FrameOutput, type: SpdyFrame, numbers: number[], restLength = 0): void {
  const bytes = output.reserve(HEAD_LENGTH + numbers.length * 4);
  let at = bytes.writeUInt16BE(type, bytes.writeUInt16BE(CONTROL, output.at));
  at = bytes.writeUInt32BE(numbers.length * 4 + restLength, at);
  for (const number of numbers) at = bytes.writeUInt32BE(number, at);
  output.commit(at);
}

export function writeDataHead(output: FrameOutput, id: number, length: number, flags: number): void {
  const bytes = output.reserve(HEAD_LENGTH);
  output.markEndable(id, output.at + FLAGS_AT);
  output.commit(bytes.writeUInt32BE(flags * 2 ** 24 + length, bytes.writeUInt32BE(id, output.at)));
}
