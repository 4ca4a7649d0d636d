// The server name and the protocols of a TLS ClientHello (RFC 8446 §4.1.2). Judging the rest is left to the TLS library.

export interface ClientHello {
  /** In lower case, without a final dot. Empty if there is none. */
  serverName: string;
  /** Those offered by ALPN. */
  protocols: string[];
}

/** A hello with a post-quantum key share and a ticket has about 2 KiB, in one record. */
const MOST_BYTES = 16 * 1024;
const MOST_RECORDS = 64;

const HANDSHAKE = 22;
const CLIENT_HELLO = 1;
const RECORD_HEADER = 5;
const MESSAGE_HEADER = 4;
const VERSION_AND_RANDOM = 2 + 32;
const SERVER_NAME = 0;
const ALPN = 16;

/** `bytes` are all that a client has sent. More than `MOST_BYTES` of them are unreadable. */
export function readClientHello(bytes: Buffer): ClientHello | "incomplete" | "unreadable" {
  if (bytes.length > MOST_BYTES) return "unreadable";
  const fragments: Buffer[] = [];
  for (let at = 0; at < bytes.length && bytes[at] === HANDSHAKE;) {
    if (fragments.length === MOST_RECORDS) return "unreadable";
    const start = at + RECORD_HEADER;
    at = start > bytes.length ? Infinity : start + bytes.readUInt16BE(at + 3);
    if (at <= bytes.length) fragments.push(bytes.subarray(start, at));
    if (at >= bytes.length) return readMessage(Buffer.concat(fragments));
  }
  // Another kind of record follows, such as early data.
  const hello = readMessage(Buffer.concat(fragments));
  return hello === "incomplete" && bytes.length > 0 ? "unreadable" : hello;
}

function readMessage(message: Buffer): ClientHello | "incomplete" | "unreadable" {
  if (message.length < MESSAGE_HEADER) return "incomplete";
  const end = MESSAGE_HEADER + message.readUIntBE(1, 3);
  if (message[0] !== CLIENT_HELLO || end > MOST_BYTES) return "unreadable";
  if (message.length < end) return "incomplete";
  const body = new Cursor(message.subarray(MESSAGE_HEADER + VERSION_AND_RANDOM, end));
  // The session's id, the suites and the compression methods.
  for (const width of [1, 2, 1]) body.vector(width);
  const hello: ClientHello = { serverName: "", protocols: [] };
  for (const extensions = body.vector(2); extensions.hasMore;) {
    const type = extensions.number(2);
    const list = extensions.vector(2).vector(2);
    if (type === SERVER_NAME && list.number(1) === 0) {
      hello.serverName = list.vector(2).text.toLowerCase().replace(/\.$/, "");
    }
    while (type === ALPN && list.hasMore) hello.protocols.push(list.vector(1).text);
  }
  return hello;
}

/** Reads past the end give zero, or nothing. */
class Cursor {
  private at = 0;

  constructor(private readonly bytes: Buffer) {}

  get hasMore(): boolean {
    return this.at < this.bytes.length;
  }

  get text(): string {
    return this.bytes.toString("latin1");
  }

  number(width: number): number {
    this.at += width;
    return this.at > this.bytes.length ? 0 : this.bytes.readUIntBE(this.at - width, width);
  }

  /** Bytes that follow their length. */
  vector(width: number): Cursor {
    const length = this.number(width);
    return new Cursor(this.bytes.subarray(this.at, (this.at += length)));
  }
}
