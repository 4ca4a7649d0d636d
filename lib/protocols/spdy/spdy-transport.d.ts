// The part of the package that is used: its codec for control frames, every call of which is synchronous.
declare module "spdy-transport" {
  export type ResetCode =
    | "PROTOCOL_ERROR"
    | "INVALID_STREAM"
    | "REFUSED_STREAM"
    | "CANCEL"
    | "INTERNAL_ERROR"
    | "FLOW_CONTROL_ERROR"
    | "STREAM_CLOSED";
  export type GoAwayCode = "OK" | "PROTOCOL_ERROR" | "INTERNAL_ERROR";

  export type ControlFrame =
    | { type: "RST"; id: number }
    | { type: "PING"; opaque: Buffer; ack: boolean }
    | { type: "GOAWAY" }
    | { type: "WINDOW_UPDATE"; id: number; delta: number };

  export interface ByteQueue {
    push(bytes: Buffer): void;
    clone(length: number): ByteQueue;
    skip(length: number): void;
  }

  export interface Parser {
    buffer: ByteQueue;
    onFrameBody(
      head: { control: true; type: number; flags: number },
      payload: ByteQueue,
      done: (error: Error | null, frame: ControlFrame) => void,
    ): void;
  }

  export interface Framer {
    /** Is given each finished frame. */
    schedule: (frame: { chunks: Buffer[] }) => void;
    /** Turns the `headers` of a frame into its compressed block. */
    headersToDict: (headers: Buffer, prepare: unknown, done: (error: null, chunks: Buffer[]) => void) => void;
    setVersion(version: 3): void;
    responseFrame(frame: { id: number; headers: Buffer }): void;
    headersFrame(frame: { id: number; headers: Buffer }): void;
    rstFrame(frame: { id: number; code: ResetCode }): void;
    settingsFrame(settings: { max_concurrent_streams: number; initial_window_size: number }): void;
    pingFrame(frame: { opaque: Buffer }): void;
    windowUpdateFrame(frame: { id: number; delta: number }): void;
    goawayFrame(frame: { lastId: number; code: GoAwayCode }): void;
  }

  const transport: {
    protocol: {
      spdy: {
        dictionary: { 3: Buffer };
        parser: { create(options: { isServer: boolean }): Parser };
        framer: { create(options: object): Framer };
      };
    };
  };
  export default transport;
}
