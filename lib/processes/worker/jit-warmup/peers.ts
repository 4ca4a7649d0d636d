// The two ends of the made-up traffic. They trust the router, and read no more than shows that an answer has come.
import { Flag, Frame, HEAD_LENGTH, PREFACE, Setting, writeHead } from "../../../protocols/http2/frames.js";
import { HpackEncoder, longestBlock } from "../../../protocols/http2/hpack-encoder.js";
import { NoopHandler, type Link } from "../../../transport/transport.js";
import { asHttp1, HOST, responseTo, type Sample, WEBSOCKET_HANDSHAKE } from "./messages.js";

const REQUEST_START = /^[A-Z]+ (\/\d?)/;
const CONNECTION_LINES = ["", "Connection: keep-alive\r\n"];
/** RFC 7541 C.4.3, not indexed: the router's own encoder never uses Huffman's code. */
const HUFFMAN_FIELD = Buffer.from("008825a849e95ba97d7f8925a849e95bb8e8b4bf", "hex");
const PRIORITY = Buffer.alloc(5);
const WIDE_WINDOW = [0x10, 0, 0, 0];
const STREAMS_AT_ONCE = 3;

class Peer extends NoopHandler {
  link!: Link;

  constructor(private readonly onClosed: () => void) {
    super();
  }

  protected send(bytes: Buffer): void {
    this.link.write(bytes, 0, bytes.length);
  }

  override onEnd(): void {
    this.link.close();
    this.onClosed();
  }

  override onFault(): void {
    this.onEnd();
  }
}

export class App extends Peer {
  constructor(
    link: Link,
    private readonly onRequest: () => void,
  ) {
    super(() => {});
    this.link = link;
  }

  override onData(bytes: Buffer, start: number, end: number): void {
    const target = REQUEST_START.exec(bytes.latin1Slice(start, Math.min(start + 8, end)))?.[1];
    if (target === undefined) return;
    this.onRequest();
    this.send(responseTo(target));
  }
}

/** Sends its samples, and ends when they are answered or the router has closed. */
export abstract class Client extends Peer {
  constructor(
    protected readonly samples: Sample[],
    onClosed: () => void,
  ) {
    super(onClosed);
  }
}

export class Http1Client extends Client {
  override onConnect(): void {
    const sample = this.samples.pop();
    const left = this.samples.length;
    const connection = left === 0 && sample?.body ? "Connection: close\r\n" : CONNECTION_LINES[left % 2];
    if (sample === undefined) this.link.end();
    else
      this.link.writeText(
        asHttp1(sample, left === 4 ? `${HOST}:8080` : left === 5 ? `unknown.${HOST}` : HOST, connection),
      );
  }

  override onData(bytes: Buffer, start: number): void {
    if (bytes[start] === "H".charCodeAt(0)) this.onConnect();
  }
}

export class WebSocketClient extends Client {
  override onConnect(): void {
    this.link.writeText(WEBSOCKET_HANDSHAKE);
  }

  override onData(): void {
    this.link.end();
  }
}

function frame(type: Frame, flags: number, id: number, ...parts: Buffer[]): Buffer {
  const bytes = Buffer.concat([Buffer.alloc(HEAD_LENGTH), ...parts]);
  writeHead(bytes, 0, bytes.length - HEAD_LENGTH, type, flags, id);
  return bytes;
}

const GREETING = Buffer.concat([
  PREFACE,
  frame(Frame.Settings, Flag.None, 0, Buffer.from([0, Setting.InitialWindow, ...WIDE_WINDOW])),
  frame(Frame.WindowUpdate, Flag.None, 0, Buffer.from(WIDE_WINDOW)),
  frame(Frame.Settings, Flag.Ack, 0),
  frame(Frame.Ping, Flag.None, 0, Buffer.alloc(8)),
]);

export class Http2Client extends Client {
  private readonly encoder = new HpackEncoder(true);
  private nextId = 1;
  private awaited = 0;
  private unread = Buffer.alloc(0);

  override onConnect(): void {
    this.send(GREETING);
    this.sendRequests();
  }

  private sendRequests(): void {
    const samples = this.samples.splice(0, STREAMS_AT_ONCE);
    this.awaited = samples.length;
    if (samples.length === 0) this.link.end();
    else this.send(Buffer.concat(samples.flatMap((sample) => this.framesOf(sample))));
  }

  private framesOf({ method, target, lines, body }: Sample): Buffer[] {
    const id = this.nextId;
    const length = method === "POST" ? `content-length: ${body.length}\r\n` : "";
    const text = `:method: ${method}\r\n:authority: ${HOST}\r\n:scheme: https\r\n:path: ${target}\r\n${lines}${length}`;
    const room = Buffer.allocUnsafe(longestBlock(text.length));
    const block = room.subarray(0, this.encoder.encode(text, room, 0));
    const flags = Flag.EndHeaders | Flag.Priority | (body === "" ? Flag.EndStream : Flag.None);
    const head = frame(Frame.Headers, flags, id, PRIORITY, block, HUFFMAN_FIELD);
    this.nextId += 2;
    return body === "" ? [head] : [head, frame(Frame.Data, Flag.EndStream, id, Buffer.from(body))];
  }

  override onData(bytes: Buffer, start: number, end: number): void {
    const frames = Buffer.concat([this.unread, bytes.subarray(start, end)]);
    let at = 0;
    for (let next; at + HEAD_LENGTH <= frames.length; at = next) {
      if ((next = at + HEAD_LENGTH + frames.readUIntBE(at, 3)) > frames.length) break;
      const type: Frame = frames[at + 3];
      const isEnd = type === Frame.Reset || (type <= Frame.Headers && (frames[at + 4] & Flag.EndStream) !== 0);
      if (isEnd && --this.awaited === 0) this.sendRequests();
    }
    this.unread = frames.subarray(at);
  }
}
