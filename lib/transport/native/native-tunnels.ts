import type { TunnelSide } from "../transport.js";
import { CLOSE_REASONS, type CloseOrder, type CloseCounts, type MovedLabel, type PingTimes } from "../tunnels.js";
import type { TunnelLabel, TunnelListener, TunnelMover, Tunnels, TunnelSummary, TunnelTraffic } from "../tunnels.js";
import { Command } from "./batch.js";
import type { NativeLinkHost, NativeLink } from "./link.js";

/** The tunnels in the addon, of which JavaScript keeps only the number. */
export class NativeTunnels implements Tunnels, TunnelMover {
  size = 0;
  private packed = 0;

  constructor(
    private readonly host: NativeLinkHost,
    public listener: TunnelListener,
  ) {}

  join(client: TunnelSide, backend: TunnelSide, label: TunnelLabel): void {
    const { commands } = this.host;
    const clientId = (client.link as NativeLink).release();
    const backendId = (backend.link as NativeLink).release();
    commands.pushJoin(clientId, backendId, label);
    if (client.early) commands.pushBytes(Command.Feed, clientId, client.early, 0, client.early.length);
    if (backend.early) commands.pushBytes(Command.Feed, backendId, backend.early, 0, backend.early.length);
    this.size++;
  }

  onClosed(summary: TunnelSummary): void {
    this.size--;
    this.listener(summary);
  }

  takeTraffic(): TunnelTraffic[] {
    return this.host.addon
      .takeTraffic()
      .map(([group, bytesIn, bytesOut, framesIn, framesOut]) => ({ group, bytesIn, bytesOut, framesIn, framesOut }));
  }

  setPings({ interval, timeout }: PingTimes): void {
    this.host.addon.setPings(interval, timeout);
  }

  setGroupPings(group: number, times: PingTimes | null): void {
    this.host.addon.setGroupPings(group, times?.interval ?? -1, times?.timeout ?? 0);
  }

  takePings(): number {
    return this.host.addon.takePings();
  }

  beginClose(orders: CloseOrder[]): CloseCounts[] {
    this.host.commands.flush();
    return this.host.addon
      .dismiss(orders.map((order) => ({ ...order, reason: CLOSE_REASONS.indexOf(order.reason) })))
      .map(([closed, left]) => ({ closed, left }));
  }

  finishClosing(): void {
    this.host.addon.finishDismissed();
  }

  count(movesTls: boolean): { movable: number; heldByTls: number } {
    this.host.commands.flush();
    const [movable, heldByTls] = this.host.addon.countMovable(movesTls);
    return { movable, heldByTls };
  }

  pack(most: number, movesTls: boolean): { labels: MovedLabel[]; records: Buffer } {
    this.host.commands.flush();
    const parcel = this.host.addon.pack(most, movesTls);
    this.packed += parcel.labels.length;
    return parcel;
  }

  sendDescriptors(inbox: string, ticket: number): void {
    this.host.addon.sendDescriptors(inbox, ticket);
  }

  settlePacked(areTaken: boolean): void {
    this.host.addon.settlePacked(areTaken);
    if (areTaken) this.size -= this.packed;
    this.packed = 0;
  }

  openInbox(path: string): void {
    this.host.addon.openInbox(path);
  }

  stage(ticket: number, records: Buffer): number {
    return this.host.addon.stage(ticket, records);
  }

  adopt(ticket: number, labels: MovedLabel[]): void {
    this.size += labels.length;
    this.host.addon.adopt(ticket, labels);
  }
}
