/** Every response starts so, whatever its status. */
const STATUS_LINE_START = "HTTP/1.1 ";

/**
 * Tells a client that has left from one that has only closed its sending side. Both send a FIN, but only the first
 * answers more bytes with a reset. So the start of the next status line is sent ahead of time, a byte at a time.
 */
export class DepartureProbe {
  private sent = 0;

  /** Empty when there is no byte left. */
  nextByte(): string {
    return STATUS_LINE_START.charAt(this.sent++);
  }

  /** The gaps double, so that nine bytes also find a client that leaves minutes later. */
  gapAfterLastByte(firstGap: number): number {
    return this.sent < STATUS_LINE_START.length ? firstGap * 2 ** (this.sent - 1) : Infinity;
  }

  /** What is still to be sent of a response's head. */
  restOf(head: string): string {
    const rest = head.slice(Math.min(this.sent, STATUS_LINE_START.length));
    this.sent = 0;
    return rest;
  }
}
