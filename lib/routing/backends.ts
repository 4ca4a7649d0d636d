import { PackedMap } from "../base/packed-map.js";
import { Backend } from "./backend.js";
import { formatAddress, parseAddress } from "./changes.js";

const IPV4 = /^(0|[1-9]\d{0,2})\.(0|[1-9]\d{0,2})\.(0|[1-9]\d{0,2})\.(0|[1-9]\d{0,2}):(\d+)$/;

/** Most addresses are IPv4, and a character for each byte takes a third of the room. No other address begins with NUL. */
function keyOf(address: string): string {
  const parts = IPV4.exec(address);
  if (parts === null) return address;
  const port = Number(parts[5]);
  return String.fromCharCode(0, +parts[1], +parts[2], +parts[3], +parts[4], port >> 8, port & 0xff);
}

/** The addresses that a table's routes lead to. Only those in use, or with something to remember, have a `Backend`. */
export class Backends {
  /** For each address, how many routes have an endpoint there; then, for a slow start, a space and when it arrived. */
  private readonly records = new PackedMap();
  private readonly objects = new Map<string, Backend>();
  private readonly names = new Map<string, { ips: readonly string[]; backends: Set<Backend> }>();

  /** How many have an object. */
  get size(): number {
    return this.objects.size;
  }

  at(address: string): Backend | undefined {
    const backend = this.objects.get(address);
    if (backend !== undefined || !this.records.has(keyOf(address))) return backend;
    const { host, port } = parseAddress(address);
    return this.add(host, port);
  }

  /** An endpoint has joined a route, or replaced one of the same instance or of another. */
  onPut(address: string, how: "joined" | "renewed" | "succeeded", arrivedAt: number): void {
    const key = keyOf(address);
    const [routes, formerArrival] = this.read(key);
    const arrival = routes === 0 || how === "succeeded" ? arrivedAt : formerArrival;
    if (how !== "renewed") this.write(key, how === "joined" ? routes + 1 : routes, arrival);
    const backend = this.objects.get(address);
    if (backend === undefined) return;
    backend.arrivedAt = arrival;
    // A fresh registration may well be a fresh process on that port.
    backend.restsUntil = 0;
    backend.refusingSince = null;
  }

  /** An endpoint has left a route. */
  onRemoved(address: string): void {
    const key = keyOf(address);
    const [routes, arrival] = this.read(key);
    if (routes > 1) return this.write(key, routes - 1, arrival);
    this.records.delete(key);
    const backend = this.objects.get(address);
    if (backend?.uses === 0) this.drop(backend);
  }

  /** For an `Endpoint` or a `Service`, until `release`. */
  hold(host: string, port: number): Backend {
    const backend = this.objects.get(formatAddress(host, port)) ?? this.add(host, port);
    backend.uses++;
    return backend;
  }

  release(backend: Backend): void {
    backend.uses--;
  }

  /** Drops the objects that a new one would replace with no loss. It yields after each that it looks at. */
  *sweep(now: number): Generator<void, void> {
    for (const backend of this.objects.values()) {
      if (backend.uses === 0 && !(backend.hasState(now) && this.records.has(keyOf(backend.address))))
        this.drop(backend);
      yield;
    }
  }

  resolve(name: string, ips: string[]): void {
    const backends = this.names.get(name)?.backends ?? new Set<Backend>();
    for (const backend of backends) Object.assign(backend, { ips, preferredIp: 0, restsUntil: 0 });
    if (backends.size === 0 && ips.length === 0) this.names.delete(name);
    else this.names.set(name, { ips, backends });
  }

  clear(): void {
    for (const part of [this.records, this.objects, this.names]) part.clear();
  }

  private read(key: string): [routes: number, arrivedAt: number] {
    const text = this.records.getText(key) ?? "0";
    const space = text.indexOf(" ");
    return [parseInt(text, 10), space === -1 ? -Infinity : Number(text.slice(space + 1))];
  }

  private write(key: string, routes: number, arrivedAt: number): void {
    this.records.set(key, arrivedAt === -Infinity ? `${routes}` : `${routes} ${Math.floor(arrivedAt)}`);
  }

  private add(host: string, port: number): Backend {
    const backend = new Backend(host, port);
    this.objects.set(backend.address, backend);
    [, backend.arrivedAt] = this.read(keyOf(backend.address));
    if (backend.isNamed) {
      const name = this.names.get(host) ?? { ips: [], backends: new Set() };
      this.names.set(host, name);
      name.backends.add(backend);
      backend.ips = name.ips;
    }
    return backend;
  }

  private drop(backend: Backend): void {
    this.objects.delete(backend.address);
    const name = this.names.get(backend.host);
    name?.backends.delete(backend);
    if (name?.backends.size === 0 && name.ips.length === 0) this.names.delete(backend.host);
  }
}
