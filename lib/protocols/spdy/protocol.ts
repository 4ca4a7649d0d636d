/** On the wire, SPDY/3.1 is version 3 too. It differs only in having a window for the whole connection. */
export const VERSION = 3;
export const FRAME_HEAD_LENGTH = 8;
export const FIN = 0x01;
/** On a SYN_STREAM: its sender will take no reply. */
export const UNIDIRECTIONAL = 0x02;
/** Stream ids and windows have 31 bits. */
export const MAX_31_BITS = 0x7fffffff;
export const INITIAL_WINDOW = 64 * 1024;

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

/** What the client sent leaves no way to go on with its connection. */
export class ProtocolError extends Error {}
