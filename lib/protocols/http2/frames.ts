// RFC 9113 §4.1 and §6.
export const PREFACE = Buffer.from("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n");
export const HEAD_LENGTH = 9;
export const FLAGS_AT = 4;
/** The router neither takes nor sends a longer one. */
export const MAX_PAYLOAD = 16 * 1024;
export const DEFAULT_WINDOW = 65_535;

export const enum Frame {
  Data,
  Headers,
  Priority,
  Reset,
  Settings,
  PushPromise,
  Ping,
  GoAway,
  WindowUpdate,
  Continuation,
}

export const enum Flag {
  None = 0,
  Ack = 0x01,
  EndStream = Ack,
  EndHeaders = 0x04,
  Padded = 0x08,
  Priority = 0x20,
}

export const enum Setting {
  TableSize = 1,
  EnablePush,
  MaxStreams,
  InitialWindow,
  MaxFrameSize,
  MaxFieldSection,
  ExtendedConnect = 8,
}

export function readUint31(bytes: Buffer, at: number): number {
  return ((bytes[at] & 0x7f) << 24) | (bytes[at + 1] << 16) | (bytes[at + 2] << 8) | bytes[at + 3];
}

/** Returns where the payload starts. */
export function writeHead(bytes: Buffer, at: number, length: number, type: Frame, flags: number, id: number): number {
  bytes[at] = length >> 16;
  bytes[at + 1] = length >> 8;
  bytes[at + 2] = length;
  bytes[at + 3] = type;
  bytes[at + FLAGS_AT] = flags;
  bytes[at + 5] = id >> 24;
  bytes[at + 6] = id >> 16;
  bytes[at + 7] = id >> 8;
  bytes[at + 8] = id;
  return at + HEAD_LENGTH;
}
