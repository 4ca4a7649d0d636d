import type { Socket } from "node:net";

const RECORD_HEADER = 5;
const LONGEST_RECORD = 16 * 1024;
/** The record's header, the handshake's, the version and the random. */
const SESSION_ID_AT = RECORD_HEADER + 4 + 2 + 32;
const SERVER_NAME = 0;

/** Waits for the first TLS record, and leaves it unread on the paused socket. */
export function peekRecord(socket: Socket): Promise<Buffer> {
  return new Promise((resolve, reject) => {
    let bytes = Buffer.alloc(0);
    const onEnd = (): void => reject(new Error("the connection ended before its handshake"));
    const onData = (piece: Buffer): void => {
      bytes = Buffer.concat([bytes, piece]);
      if (bytes.length < RECORD_HEADER) return;
      const length = RECORD_HEADER + Math.min(bytes.readUInt16BE(3), LONGEST_RECORD);
      if (bytes.length < length) return;
      socket.pause().off("data", onData).off("end", onEnd).off("close", onEnd).unshift(bytes);
      resolve(bytes.subarray(0, length));
    };
    socket.on("data", onData).on("end", onEnd).on("close", onEnd).resume();
  });
}

/** Whether the record starts a ClientHello that is seen to name a server. Judging it is left to OpenSSL. */
export function namesServer(record: Buffer): boolean {
  let at = SESSION_ID_AT;
  // The session's id, the suites and the compression methods, each after its length.
  for (const width of [1, 2, 1]) {
    if (at + width > record.length) return false;
    at += width + record.readUIntBE(at, width);
  }
  for (at += 2; at + 4 <= record.length; at += 4 + record.readUInt16BE(at + 2)) {
    if (record.readUInt16BE(at) === SERVER_NAME) return true;
  }
  return false;
}
