// The part of the transport's seam that concerns two links joined for good.
import type { Fault } from "./faults.js";

/** Why the router closes a WebSocket. `native/src/reactor/dismissal.rs` has them in the same order. */
export const CLOSE_REASONS = ["stop", "upgrade", "drain", "rebalance", "unanswered"] as const;
export type CloseReason = (typeof CLOSE_REASONS)[number];
export const CLOSE_CODES = { stop: 1001, upgrade: 1001, drain: 1012, rebalance: 1012, unanswered: 1001 };

/** After the router begins a close: when the backend gets its close frame, and when the tunnel is closed regardless. */
export const CLIENT_CLOSE_TIMEOUT_MS = 1000;
export const CLOSE_TIMEOUT_MS = 3000;

/** What the transport is given with a new tunnel. */
export interface TunnelLabel {
  /** A small number, shared by the tunnels that are counted together. */
  group: number;
  /** It carries a WebSocket. */
  hasFrames: boolean;
  /** ASCII. It comes back in the summary. */
  note: string;
}

/** "In" is from clients, and "out" to them. */
export interface TunnelTraffic {
  group: number;
  bytesIn: number;
  bytesOut: number;
  framesIn: number;
  framesOut: number;
}

export interface TunnelSummary extends TunnelTraffic {
  note: string;
  /** The side that first sent a close frame or a FIN, or failed, unless the router had begun to close. */
  endedBy: "client" | "backend" | "router";
  closeReason: CloseReason | null;
  fault: Fault | null;
  duration: number;
  /** The status in the close frame of the side that ended it, or 0. */
  closeCode: number;
}

export type TunnelListener = (summary: TunnelSummary) => void;

/** In milliseconds. An interval of 0 is no pings. */
export interface PingTimes {
  interval: number;
  timeout: number;
}

/** Close `count` of the tunnels in these groups. No group is in two orders. */
export interface CloseOrder {
  groups: number[];
  count: number;
  reason: Exclude<CloseReason, "unanswered">;
}

/** Neither counts a tunnel that was closing already. */
export interface CloseCounts {
  closed: number;
  left: number;
}

/** A set of open tunnels. */
export interface Tunnels {
  listener: TunnelListener;
  readonly size: number;
  /** What has passed since the last call, through tunnels that are open or have closed. */
  takeTraffic(): TunnelTraffic[];
  setPings(times: PingTimes): void;
  /** Replaces those times for one group; null ends that. */
  setGroupPings(group: number, times: PingTimes | null): void;
  /** How many were sent since the last call. */
  takePings(): number;
  beginClose(orders: CloseOrder[]): CloseCounts[];
  /** Closes the tunnels that `beginClose` began on, without waiting for their peers. Their summaries may come later. */
  finishClosing(): void;
}

export type MovedLabel = Pick<TunnelLabel, "group" | "note">;

/** Moves tunnels between processes. Their records go by any means, and their descriptors to the other's inbox. */
export interface TunnelMover {
  count(movesTls: boolean): { movable: number; heldByTls: number };
  /** Pauses up to `most` tunnels until `settlePacked`, and serialises them. The records hold TLS secrets. */
  pack(most: number, movesTls: boolean): { labels: MovedLabel[]; records: Buffer };
  /** Sends the descriptors of the packed tunnels. Throws the system's error. */
  sendDescriptors(inbox: string, ticket: number): void;
  /** Releases the packed tunnels if they were taken, and otherwise resumes them here. */
  settlePacked(areTaken: boolean): void;

  /** Binds a Unix socket. Throws the system's error. */
  openInbox(path: string): void;
  /** Returns how many tunnels are ready to be adopted, which is none if anything is amiss. */
  stage(ticket: number, records: Buffer): number;
  /** Takes a label for each, and starts them; or none, and drops all that came under the ticket. */
  adopt(ticket: number, labels: MovedLabel[]): void;
}

/** How much of a drain the closes are spread over. Its end is kept for the last closing handshakes. */
export function closingTime(drainTimeout: number): number {
  return drainTimeout - Math.min(CLOSE_TIMEOUT_MS + 500, drainTimeout / 4);
}
