/** Clients are counted in this many groups, which bounds the counts, and keeps addresses out of them. */
const CLIENT_GROUPS = 251;

export type Tally = [stable: number, stableErrors: number, canary: number, canaryErrors: number];

/** By route, and then by group of clients. */
export type CanaryTallies = Map<string, Map<number, Tally>>;

/** A worker's responses on each side of the routes that have a canary. */
export class CanaryCounts {
  private tallies: CanaryTallies | undefined;

  add(route: string, client: string, isCanary: boolean, isError: boolean): void {
    this.tallies ??= new Map();
    let group = 0;
    for (let at = 0; at < client.length; at++) group = (group * 31 + client.charCodeAt(at)) % CLIENT_GROUPS;
    let groups = this.tallies.get(route);
    if (groups === undefined) this.tallies.set(route, (groups = new Map<number, Tally>()));
    let tally = groups.get(group);
    if (tally === undefined) groups.set(group, (tally = [0, 0, 0, 0]));
    tally[isCanary ? 2 : 0]++;
    if (isError) tally[isCanary ? 3 : 1]++;
  }

  take(): CanaryTallies | undefined {
    const { tallies } = this;
    this.tallies = undefined;
    return tallies;
  }
}
