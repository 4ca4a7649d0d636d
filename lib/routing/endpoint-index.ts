import type { Backend, Endpoint } from "./backend.js";

/** What an endpoint can be looked up by. It must be the same function each time, and always give an endpoint the same. */
export type Label = (endpoint: Endpoint) => string | undefined;

type Index = Map<string, Set<Endpoint>>;

/** What a route with many endpoints keeps beside their list, so that no request and no change has to go through it. */
export class EndpointIndex {
  /** Where the next search for the least loaded begins. */
  start: number;
  /** What the last one found. */
  favourite: Endpoint | null = null;
  private readonly places = new Map<Backend, number>();
  /** Each is made when it is first asked for. */
  private readonly indexes = new Map<Label, Index>();

  constructor(private readonly endpoints: readonly Endpoint[]) {
    this.start = Math.floor(Math.random() * endpoints.length);
    endpoints.forEach((endpoint, place) => this.add(endpoint, place));
  }

  placeOf(backend: Backend): number {
    return this.places.get(backend) ?? -1;
  }

  labelled(label: Label, value: string): Iterable<Endpoint> {
    let index = this.indexes.get(label);
    if (index === undefined) {
      this.indexes.set(label, (index = new Map<string, Set<Endpoint>>()));
      for (const endpoint of this.endpoints) enter(index, label(endpoint), endpoint);
    }
    return index.get(value) ?? [];
  }

  add(endpoint: Endpoint, place: number): void {
    this.move(endpoint, place);
    for (const [label, index] of this.indexes) enter(index, label(endpoint), endpoint);
  }

  move({ backend }: Endpoint, place: number): void {
    this.places.set(backend, place);
  }

  remove(endpoint: Endpoint): void {
    this.places.delete(endpoint.backend);
    if (this.favourite === endpoint) this.favourite = null;
    for (const [label, index] of this.indexes) strike(index, label(endpoint), endpoint);
  }
}

function enter(index: Index, value: string | undefined, endpoint: Endpoint): void {
  if (value !== undefined) index.set(value, (index.get(value) ?? new Set<Endpoint>()).add(endpoint));
}

function strike(index: Index, value: string | undefined, endpoint: Endpoint): void {
  if (value === undefined) return;
  const alike = index.get(value);
  alike?.delete(endpoint);
  if (alike?.size === 0) index.delete(value);
}
