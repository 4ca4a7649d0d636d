import type { Addon } from "../addon.js";
import { USUAL_READ, type Link, type LinkHandler, type RelayProgress } from "../transport.js";
import { Command, Layout, type CommandQueue } from "./batch.js";

/** The id of a link that JavaScript has let go of. The addon never gives it out, and ignores commands for it. */
export const GONE = -1;

export interface NativeLinkHost {
  readonly addon: Addon;
  readonly commands: CommandQueue;
  /** By slot. */
  readonly links: (NativeLink | null)[];
}

export class NativeLink implements Link {
  mayHaveMore = false;
  private readSize = USUAL_READ;

  constructor(
    private readonly host: NativeLinkHost,
    public id: number,
    public handler: LinkHandler,
  ) {
    if (id === GONE) return;
    const slot = id & Layout.SlotMask;
    // Tunnels hold slots too. Leaving a gap would turn the array into a dictionary.
    while (host.links.length < slot) host.links.push(null);
    host.links[slot] = this;
  }

  write(bytes: Buffer, start: number, end: number): void {
    this.host.commands.pushBytes(Command.Write, this.id, bytes, start, end);
  }

  writeText(text: string): void {
    this.host.commands.pushText(this.id, text);
  }

  pause(): void {
    this.host.commands.push(Command.Pause, this.id);
  }

  resume(): void {
    this.host.commands.push(Command.Resume, this.id);
  }

  setReadSize(size: number): void {
    if (size !== this.readSize) this.host.commands.push(Command.SetReadSize, this.id, (this.readSize = size));
  }

  acceptTls(bytes: Buffer, start: number, end: number): void {
    this.host.commands.pushBytes(Command.AcceptTls, this.id, bytes, start, end);
  }

  agreedProtocol(): string | null {
    return this.host.addon.agreedProtocol(this.id);
  }

  peerCertificate(): Buffer | null {
    return this.host.addon.peerCertificate(this.id);
  }

  localAddress(): string {
    return this.id === GONE ? "" : this.host.addon.localAddress(this.id);
  }

  relay(sink: Link, count: number): void {
    this.host.commands.pushRelay(this.id, (sink as NativeLink).id, count);
  }

  relayProgress(): RelayProgress | null {
    if (this.id === GONE) return null;
    this.host.commands.flush();
    const progress = this.host.addon.relayProgress(this.id);
    return progress && { moved: progress[0], silence: progress[1] };
  }

  end(): void {
    this.host.commands.push(Command.End, this.id);
  }

  close(): void {
    this.host.commands.push(Command.Close, this.release());
  }

  linger(): void {
    this.host.commands.push(Command.Linger, this.release());
  }

  reset(): void {
    this.host.commands.push(Command.Reset, this.release());
  }

  /** Stops events, and returns the id for a last command. */
  release(): number {
    const { id } = this;
    if (id !== GONE) this.host.links[id & Layout.SlotMask] = null;
    this.id = GONE;
    return id;
  }
}
