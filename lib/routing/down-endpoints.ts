/** The endpoints that fail their health checks, or have yet to pass one. An address may be down on only some routes. */
export class DownEndpoints {
  private readonly byRoute = new Map<string, Set<string>>();

  /** How many routes have any. */
  get size(): number {
    return this.byRoute.size;
  }

  on(route: string): ReadonlySet<string> | undefined {
    return this.byRoute.get(route);
  }

  has(route: string, address: string): boolean {
    return this.byRoute.get(route)?.has(address) ?? false;
  }

  set(routes: readonly string[], address: string, isDown: boolean): void {
    for (const route of routes) {
      const addresses = this.byRoute.get(route);
      if (isDown) this.byRoute.set(route, (addresses ?? new Set<string>()).add(address));
      else if (addresses?.delete(address) && addresses.size === 0) this.byRoute.delete(route);
    }
  }

  *[Symbol.iterator](): Generator<[route: string, address: string]> {
    for (const [route, addresses] of this.byRoute) for (const address of addresses) yield [route, address];
  }

  clear(): void {
    this.byRoute.clear();
  }
}
