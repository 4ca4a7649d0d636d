import type { ComponentSettings } from "../../../config/router-settings.js";
import { FAILURES } from "../../../proxy/failures.js";
import { Meter, RecentCounts, TICKS_A_MINUTE } from "../../../observe/meter.js";
import { Column, type Counts, NONE } from "../../../observe/counters.js";
import type { Registry } from "../../../registry/registry.js";
import type { Binding } from "../../../registry/route.js";
import { unpackTags } from "../../../registry/tags.js";

/**
 * Some publishers tag each instance with its own id. At this many tag values, new ones are ignored until unused ones
 * are dropped.
 */
const MAX_TAG_VALUES = 1000;
const IDLE_TICKS = 15 * TICKS_A_MINUTE;
/** A tag value seen on more endpoints than this is assumed to be shared, and is dropped only when idle. */
const MAX_TAGGED_ENDPOINTS = 16;
/** The 2012 rates are those of the last ten seconds or so. */
const RATE_TICKS = 3;
const NO_METERS: Meter[] = [];

/** The `X-Cf-RouterError`s that gorouter counts as bad requests, and as bad gateways if the status is a gateway's. */
const BAD_REQUEST = /^(?:unknown_route|empty_host|invalid_cf_\w+_instance_header)$/;
const BAD_GATEWAY = /^endpoint_failure/;

/** The totals that pass to the next master. Rates, percentiles and tags start again from zero. */
export type SavedTotals = Pick<Totals, "badRequests" | "badGateways"> & Pick<Meter, "requests" | "responses">;

/** The sum of all that workers have reported to this master. */
export class Totals {
  /** Requests for which an endpoint was chosen. */
  readonly routed = new Meter();
  badRequests = 0;
  badGateways = 0;
  /** By a tag's name, then its value. */
  readonly tags = new Map<string, Map<string, Meter>>();
  /** Requests by app id for gorouter's `/varz`, and by route for that of 2012. */
  readonly busiest: RecentCounts;
  /** Requests that the 2012 router would have looked up, under one name. */
  readonly lookups: RecentCounts;
  private readonly is2012: boolean;
  private tagValues = 0;
  /** The endpoints that each tag value was counted for: a route by address. */
  private readonly taggedEndpoints = new WeakMap<Meter, Map<string, string>>();
  /** By address and registration, for the endpoints that have had requests since the last tick. */
  private readonly metersOf = new Map<string, Meter[]>();

  constructor(
    shape: ComponentSettings["varz"],
    private readonly registry: Pick<Registry, "routes">,
    now: number,
  ) {
    this.is2012 = shape === "2012";
    this.busiest = new RecentCounts(this.is2012 ? RATE_TICKS : TICKS_A_MINUTE, now);
    this.lookups = new RecentCounts(RATE_TICKS, now);
  }

  add({ routes, endpoints, causes, rows }: Counts): void {
    const before = this.routed.requests + this.badRequests;
    const errors = causes.map((cause) => (FAILURES as Record<string, { status: number; code?: string }>)[cause]?.code);
    for (let at = 0; at < rows.length; at += Column.Width) {
      const status = rows[at + Column.Status];
      const requests = rows[at + Column.Requests];
      const error = errors[rows[at + Column.Cause]];
      if (error && BAD_REQUEST.test(error)) this.badRequests += requests;
      if (error && BAD_GATEWAY.test(error) && (status === 502 || status === 504)) this.badGateways += requests;
      if (rows[at + Column.Endpoint] === NONE) continue;

      const route = routes[rows[at + Column.Route]];
      const { address, app } = endpoints[rows[at + Column.Endpoint]];
      const bucket = rows[at + Column.Bucket];
      const milliseconds = rows[at + Column.Milliseconds];
      this.routed.add(status, bucket, requests, milliseconds);
      for (const meter of this.tagMeters(route, address)) meter.add(status, bucket, requests, milliseconds);
      const name = this.is2012 ? route : app;
      if (name) this.busiest.add(name, requests);
    }
    const lookups = this.routed.requests + this.badRequests - before;
    if (lookups > 0) this.lookups.add("all", lookups);
  }

  save(): SavedTotals {
    const { badRequests, badGateways, routed } = this;
    return { badRequests, badGateways, requests: routed.requests, responses: routed.responses };
  }

  restore({ badRequests, badGateways, requests, responses }: SavedTotals): void {
    this.badRequests += badRequests;
    this.badGateways += badGateways;
    this.routed.requests += requests;
    for (const name of Object.keys(responses) as (keyof typeof responses)[])
      this.routed.responses[name] += responses[name];
  }

  tick(now: number): void {
    this.routed.tick();
    this.metersOf.clear();
    this.busiest.tick(now);
    this.lookups.tick(now);
    for (const meters of this.tags.values()) for (const meter of meters.values()) meter.tick();
    if (this.tagValues === MAX_TAG_VALUES) this.dropUnusedTags();
  }

  private dropUnusedTags(): void {
    for (const [name, meters] of this.tags) {
      for (const [value, meter] of meters) {
        const isUnused = meter.idleTicks > IDLE_TICKS || !this.isTagInUse(name, value, meter);
        if (isUnused && meters.delete(value)) this.tagValues--;
      }
      if (meters.size === 0) this.tags.delete(name);
    }
  }

  private isTagInUse(name: string, value: string, meter: Meter): boolean {
    const taggedEndpoints = [...(this.taggedEndpoints.get(meter) ?? [])];
    if (taggedEndpoints.length > MAX_TAGGED_ENDPOINTS) return true;
    return taggedEndpoints.some(([address, route]) => {
      const registration = this.bindingOf(route, address)?.registration;
      return registration !== undefined && unpackTags(registration)[name] === value;
    });
  }

  private bindingOf(route: string, address: string): Binding | null {
    return this.registry.routes.get(route)?.primary(address) ?? null;
  }

  /** Workers do not know tags, so those of an endpoint that has left since are lost. */
  private tagMeters(route: string, address: string): Meter[] {
    const binding = this.bindingOf(route, address);
    if (!binding) return NO_METERS;
    const key = `${address} ${binding.registrationSerial}`;
    let meters = this.metersOf.get(key);
    if (meters) return meters;
    const tags = Object.entries(unpackTags(binding.registration)).filter(
      ([name]) => this.is2012 || name === "component",
    );
    meters = tags.flatMap(([name, value]) => this.tagMeter(name, value) ?? []);
    for (const meter of meters) {
      const taggedEndpoints = this.taggedEndpoints.get(meter) ?? new Map<string, string>();
      if (taggedEndpoints.size <= MAX_TAGGED_ENDPOINTS)
        this.taggedEndpoints.set(meter, taggedEndpoints.set(address, route));
    }
    this.metersOf.set(key, meters);
    return meters;
  }

  private tagMeter(name: string, value: string): Meter | undefined {
    const meters = this.tags.get(name) ?? new Map<string, Meter>();
    if (!meters.has(value) && this.tagValues < MAX_TAG_VALUES) {
      this.tags.set(name, meters.set(value, new Meter()));
      this.tagValues++;
    }
    return meters.get(value);
  }
}
