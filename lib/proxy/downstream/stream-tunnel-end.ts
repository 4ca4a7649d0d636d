import type { Side } from "../sides.js";
import type { TunnelEnd } from "../../transport/script-tunnel.js";
import { NOOP_HANDLER, type LinkHandler } from "../../transport/transport.js";

/** A stream of a multiplexed connection, as the client's end of a tunnel. */
export class StreamTunnelEnd implements TunnelEnd {
  handler: LinkHandler = NOOP_HANDLER;
  isOpen = true;

  constructor(
    private readonly side: Side,
    private readonly onLetGo: (isReset: boolean) => void,
  ) {}

  write(bytes: Buffer, start: number, end: number): void {
    this.side.sendBody(bytes, start, end);
  }

  pause(): void {
    this.side.pause();
  }

  resume(): void {
    this.side.resume();
  }

  end(): void {
    this.side.sendEnd("");
  }

  close(): void {
    if (!this.isOpen) return;
    this.isOpen = false;
    this.handler = NOOP_HANDLER;
    this.end();
    this.onLetGo(false);
  }

  reset(): void {
    this.isOpen = false;
    this.handler = NOOP_HANDLER;
    this.onLetGo(true);
  }

  linger(): void {
    this.close();
  }

  onEnd(): void {
    this.handler.onEnd();
  }

  onFault(): void {
    this.handler.onFault("ECONNRESET");
  }
}
