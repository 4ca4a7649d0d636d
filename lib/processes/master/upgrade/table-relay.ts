import type { PeerMessage } from "../../ipc/keeper-messages.js";
import { withLegacyChanges } from "../../../registry/legacy-changes.js";
import type { RouteMap } from "../../../registry/route-map.js";
import type { TableChange } from "../../../routing/changes.js";
import type { KeeperLink } from "../keeper-link.js";
import type { Workers } from "../workers/workers.js";
import { encodePeerMessage } from "./peer-messages.js";

/** Keeps the old workers' tables current, for the requests there that wait for an endpoint or try another. */
export class TableRelay {
  /** The pids of the former masters that are still running. */
  private readonly readers = new Set<number>();
  /**
   * Changes held back until this master has the whole table, since they could undo the previous master's. Null once
   * sent.
   */
  private backlog: TableChange[][] | null = [];
  private isListening = false;

  /** @param after The pid of the master that this one succeeds. */
  constructor(
    private readonly keeper: Pick<KeeperLink, "send">,
    workers: Workers,
    routes: RouteMap,
    private readonly after: number,
  ) {
    this.readers.add(after);
    workers.broadcastListeners.push((message) => {
      if (message.type !== "table" || !this.isListening || (!this.backlog && this.readers.size === 0)) return;
      const changes = withLegacyChanges(JSON.parse(message.json) as TableChange[], routes);
      if (this.backlog) this.backlog.push(changes);
      else this.send(changes);
    });
  }

  /** Call it once the saved table has been published, since the old workers have that. */
  listen(): void {
    this.isListening = true;
  }

  start(): void {
    this.send(this.backlog?.flat() ?? []);
    this.backlog = null;
  }

  stop(): void {
    this.isListening = false;
  }

  /** Null says that `master` has gone. */
  onPeerMessage(master: number, peerMessage: PeerMessage | null): void {
    if (peerMessage === null) this.readers.delete(master);
    else this.readers.add(master);
  }

  private send(changes: TableChange[]): void {
    this.keeper.send({ type: "letter", letter: encodePeerMessage("table", { after: this.after, changes }) });
  }
}
