import { OperatorError } from "../../../base/errors.js";
import type { WorkerReport } from "../../ipc/worker-messages.js";
import type { HistoryFilter, RequestEvent, RequestFilter } from "../../../observe/request-event.js";
import type { TailBatch, TailOrder } from "../../../observe/request-feed.js";
import { EndpointStates } from "./endpoint-state.js";
import { FailureHistory } from "./failure-history.js";

/** Each costs every worker something for each request. */
const MAX_TAILS = 16;

export interface RequestDiagnosticsHost {
  workerCount(): number;
  /** Tells every worker. */
  order(tails: TailOrder[]): void;
}

/** Collects what workers report about single requests: recent failures, endpoint states and live tails. */
export class RequestDiagnostics {
  readonly endpoints: EndpointStates;
  private readonly history = new FailureHistory();
  private readonly tails = new Map<number, { filter: RequestFilter; take: (batch: TailBatch) => void }>();
  private nextTail = 1;

  constructor(private readonly host: RequestDiagnosticsHost) {
    this.endpoints = new EndpointStates(() => host.workerCount());
  }

  get orders(): TailOrder[] {
    return Array.from(this.tails, ([id, { filter }]) => ({ id, filter }));
  }

  /** The newest first. */
  failures(filter: HistoryFilter = {}): RequestEvent[] {
    return this.history.find(filter);
  }

  /** Takes over another master's failures, the oldest first. */
  restore(failures: RequestEvent[]): void {
    for (const event of failures) this.history.add(event);
  }

  /** Starts a tail, and returns a function that ends it. */
  tail(filter: RequestFilter, take: (batch: TailBatch) => void): () => void {
    if (this.tails.size >= MAX_TAILS)
      throw new OperatorError(`${MAX_TAILS} tails are running already\nEnd one of them.`);
    const id = this.nextTail++;
    this.tails.set(id, { filter, take });
    this.host.order(this.orders);
    return () => {
      if (this.tails.delete(id)) this.host.order(this.orders);
    };
  }

  onReport(pid: number, { feed, counts, countedFrom }: WorkerReport): void {
    if (feed) {
      for (const event of feed.failures) this.history.add(event);
      for (const [id, batch] of feed.tails) this.tails.get(id)?.take(batch);
      this.endpoints.onFeed(pid, feed);
    }
    if (counts) this.endpoints.onCounts(counts, countedFrom);
    for (const wait of feed?.abandoned ?? []) this.endpoints.onAbandoned(wait);
  }
}
