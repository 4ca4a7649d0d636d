import type { RequestRecord } from "./request-record.js";

export interface Counts {
  requests: number;
}

/** What a worker has served since its last report. */
export class Tally {
  private requests = 0;

  /** Once for each request, when it ends or becomes a tunnel. */
  count(_record: RequestRecord, _cause: string): void {
    this.requests++;
  }

  take(): Counts | null {
    const { requests } = this;
    this.requests = 0;
    return requests === 0 ? null : { requests };
  }
}
