import type { Endpoint } from "../routing/backend.js";
import type { Route } from "../routing/route.js";
import { clock } from "../transport/clock.js";
import { bucketOf } from "./latency.js";
import type { RequestRecord } from "./request-record.js";

/** The numbers of a row. The first five say which requests it stands for, and the rest are sums over them. */
export const enum Column {
  /** This and the next two are places in the report's lists, or `NONE`. */
  Route,
  Endpoint,
  Cause,
  Status,
  /** Of the time from the request's first byte to its end (see `bucketOf`). */
  Bucket,
  Requests,
  Milliseconds,
  Width,
}

export const NONE = -1;

/** What a worker served between two reports. It stands by itself, so the master keeps nothing for each worker. */
export interface Counts {
  routes: string[];
  endpoints: { address: string; app: string | undefined }[];
  causes: string[];
  rows: Float64Array;
}

const FIRST_ROWS = 256;
const HASH_BITS = 12;

/** Counts what a worker serves. It holds only what was touched since the last report. */
export class Tally {
  private routes: Route[] = [];
  private endpoints: Endpoint[] = [];
  /** The router's own words, of which there are few. */
  private causes: string[] = [];
  private rows = new Float64Array(FIRST_ROWS * Column.Width);
  private rowCount = 0;
  private pace = 0;
  /** A hash table: the latest row with each hash, and for each row the one before it. */
  private readonly latest = new Int32Array(1 << HASH_BITS).fill(NONE);
  private earlier = new Int32Array(FIRST_ROWS);

  /** Once for each request, when it ends or becomes a tunnel. */
  count({ route, attempts, status, startedAt }: RequestRecord, cause: string): void {
    const ms = clock.now - startedAt;
    const at = this.findRow(
      route === null ? NONE : slotOf(route, this.routes),
      attempts === null ? NONE : slotOf(attempts.endpoint, this.endpoints),
      this.causeSlot(cause),
      status,
      bucketOf(ms),
    );
    this.pace++;
    this.rows[at + Column.Requests]++;
    this.rows[at + Column.Milliseconds] += ms;
  }

  /** How many requests were counted since it was last asked. */
  takePace(): number {
    const { pace } = this;
    this.pace = 0;
    return pace;
  }

  take(): Counts | null {
    if (this.rowCount === 0) return null;
    const counts = {
      routes: this.routes.map(({ key }) => key),
      endpoints: this.endpoints.map(({ backend, spec }) => ({ address: backend.address, app: spec.app })),
      causes: this.causes,
      rows: this.rows.slice(0, this.rowCount * Column.Width),
    };
    this.routes = [];
    this.endpoints = [];
    this.causes = [];
    this.rowCount = 0;
    this.latest.fill(NONE);
    return counts;
  }

  private causeSlot(cause: string): number {
    const { causes } = this;
    for (let slot = 0; slot < causes.length; slot++) if (causes[slot] === cause) return slot;
    return causes.push(cause) - 1;
  }

  /** Returns where the row starts, and makes it if there is none. */
  private findRow(route: number, endpoint: number, cause: number, status: number, bucket: number): number {
    const hash = mix(mix(mix(route, endpoint), (cause << 10) | status), bucket) >>> (32 - HASH_BITS);
    let { rows } = this;
    for (let row = this.latest[hash]; row !== NONE; row = this.earlier[row]) {
      const at = row * Column.Width;
      const isSamePath = rows[at + Column.Route] === route && rows[at + Column.Endpoint] === endpoint;
      const isSameEnd = rows[at + Column.Cause] === cause && rows[at + Column.Status] === status;
      if (isSamePath && isSameEnd && rows[at + Column.Bucket] === bucket) return at;
    }
    if (this.rowCount === this.earlier.length) rows = this.grow();
    const at = this.rowCount * Column.Width;
    this.earlier[this.rowCount] = this.latest[hash];
    this.latest[hash] = this.rowCount++;
    rows[at + Column.Route] = route;
    rows[at + Column.Endpoint] = endpoint;
    rows[at + Column.Cause] = cause;
    rows[at + Column.Status] = status;
    rows[at + Column.Bucket] = bucket;
    rows[at + Column.Requests] = rows[at + Column.Milliseconds] = 0;
    return at;
  }

  private grow(): Tally["rows"] {
    const { rows, earlier } = this;
    (this.rows = new Float64Array(rows.length * 2)).set(rows);
    (this.earlier = new Int32Array(earlier.length * 2)).set(earlier);
    return this.rows;
  }
}

/** A slot left from an earlier report is told by its holding something else, so none is ever cleared. */
function slotOf<T extends { tallySlot: number }>(item: T, touched: T[]): number {
  const slot = item.tallySlot;
  return slot >= 0 && slot < touched.length && touched[slot] === item
    ? slot
    : (item.tallySlot = touched.push(item) - 1);
}

function mix(hash: number, value: number): number {
  return Math.imul(Math.imul(hash, 31_337) + value, 0x9e3779b1);
}
