import { createHash } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import { messageOf, OperatorError, UsageError } from "../base/errors.js";
import type { Log } from "../base/log.js";
import { withoutKey } from "../config/dotted-keys.js";
import type { StaticRoute } from "../config/router-settings.js";
import {
  type Declaration,
  type DeclaredRoute,
  isEmpty,
  toStaticRoute,
  withoutStaleDialects,
} from "./declared-route.js";
import type { Maintenance } from "../routing/changes.js";
import { RoutesFile, type Sharing, type StoredRoute } from "./store/routes-file.js";

export type { Declaration, DeclaredRoute };

/** Well below what a shared record may have. */
const MAX_ROUTE_BYTES = 256 * 1024;

/** It gets a copy, and is called at most once. Null, or an empty declaration, deletes the route. */
export type Change = (current: DeclaredRoute | null) => (Declaration & { uri?: string }) | null;
export type DeclaredListener = (uri: string, route: DeclaredRoute | null, former: DeclaredRoute | null) => unknown;

export interface UpdateOptions {
  /** `*` stands for any route that exists. */
  ifRevision?: string;
  /** With the bus down, the change is made on this router, and reaches the others later. It may change only `state`. */
  worksAlone?: boolean;
}

export interface Reach {
  /** The other routers could not be told. */
  isLocalOnly: boolean;
  /** How many live routers have not confirmed it in time. */
  unconfirmed: number;
}

export const ALL_ROUTERS: Reach = { isLocalOnly: false, unconfirmed: 0 };

/** What a command tells its user, if the change has not reached every router. */
export function reachWarning({ isLocalOnly, unconfirmed }: Reach): string | undefined {
  if (isLocalOnly)
    return "this applies to this router only, since the bus or its JetStream is down; the others follow when it is back";
  if (unconfirmed > 0) return `${unconfirmed} of the other routers did not confirm this in time, and will catch up`;
  return undefined;
}

/** Runs `decide` on the latest declaration of any router, and has it stored. */
export type Distribute = (
  uri: string,
  decide: (latest: Declaration | null) => Declaration | null,
  worksAlone: boolean,
) => Promise<Reach>;

export class RevisionMismatch extends OperatorError {}

interface Held {
  stored: StoredRoute;
  /** Null for one that has been deleted here, and not yet on the other routers. */
  route: DeclaredRoute | null;
  served: StaticRoute | null;
}

/** The routes that commands and the API have made, on disk and in the table. */
export class DeclaredRoutes {
  /** False while another master writes the file. */
  isWritable = true;
  /** Set on a router that shares its routes. */
  distribute: Distribute | null = null;
  /** Settles when the workers have every change so far. */
  settle = (): Promise<unknown> => Promise.resolve();
  /** Each turns what its owner keeps in `state` into targets or rules. Add one before the table is loaded. */
  readonly decorators: ((served: StaticRoute, declaration: Declaration) => StaticRoute)[] = [withMaintenance];
  readonly file: RoutesFile;
  private held = new Map<string, Held>();
  private readonly listeners: DeclaredListener[] = [];
  private listening: Promise<unknown> = Promise.resolve();

  constructor(
    stateDir: string,
    private readonly log: Log,
    private readonly serve: (routes: StaticRoute[]) => void,
  ) {
    this.file = new RoutesFile(stateDir);
  }

  get(uri: string): DeclaredRoute | null {
    return this.held.get(uri)?.route ?? null;
  }

  all(): DeclaredRoute[] {
    return [...this.held.values()].flatMap(({ route }) => route ?? []);
  }

  /** As the table has it. */
  served(uri: string): StaticRoute | null {
    return this.held.get(uri)?.served ?? null;
  }

  sharingOf(uri: string): Sharing | undefined {
    return this.held.get(uri)?.stored.sharing;
  }

  /** Those that only wait to be deleted on the other routers too. */
  get uris(): string[] {
    return [...this.held.keys()];
  }

  /** It hears of each change once the table has it: from the file, a command or another router, which waits for it. */
  onChange(listener: DeclaredListener): void {
    this.listeners.push(listener);
  }

  /** When it returns, the change is on disk, in the workers and on the live routers. If it throws, nothing has changed. */
  async update(
    uri: string,
    change: Change,
    options: UpdateOptions = {},
  ): Promise<{ route: DeclaredRoute | null } & Reach> {
    let route: DeclaredRoute | null = null;
    const decide = (latest: Declaration | null): Declaration | null => {
      const current = latest && describe(uri, structuredClone(latest));
      assertRevision(uri, current, options.ifRevision);
      const wanted = change(current);
      route = wanted && describe(uri, this.validate(uri, wanted, latest));
      return route;
    };
    this.assertWritable();
    let reach = ALL_ROUTERS;
    if (this.distribute) reach = await this.distribute(uri, decide, options.worksAlone === true);
    else this.commitAlone(uri, decide(this.get(uri)));
    await this.applied();
    return { route, ...reach };
  }

  async applied(): Promise<void> {
    await this.listening;
    await this.settle();
  }

  /** Throws `OperatorError` if the disk refuses, unless they are `isDecided`: another router has already made the change. */
  commit(routes: StoredRoute[], isDecided = false): void {
    const changed = routes.filter((route) => !isSame(route, this.held.get(route.uri)?.stored));
    if (changed.length === 0) return;
    const next = new Map(this.held);
    for (const stored of changed) {
      if (isEmpty(stored) && !stored.sharing?.unsent) next.delete(stored.uri);
      else next.set(stored.uri, this.hold(stored));
    }
    try {
      this.assertWritable();
      this.file.write(Array.from(next.values(), ({ stored }) => stored));
    } catch (error) {
      if (!isDecided) throw error;
      if (this.isWritable) this.log.error({ cause: messageOf(error) }, "cannot save another router's change");
    }
    this.replace(next);
  }

  load(): void {
    const routes = this.file.read(this.isWritable ? this.log : null);
    if (routes) this.replace(new Map(routes.map((stored) => [stored.uri, this.hold(stored)])));
  }

  /** Reads the files that entries name again, and runs the decorators again. */
  refresh(uris = this.uris): void {
    const next = new Map(this.held);
    for (const { stored } of uris.flatMap((uri) => this.held.get(uri) ?? [])) next.set(stored.uri, this.hold(stored));
    this.replace(next);
  }

  /** Writes the file again if it has been removed or damaged. Throws `OperatorError`. */
  mend(): void {
    if (this.held.size === 0 || this.file.read(this.log, "it is written anew")) return;
    this.file.write(Array.from(this.held.values(), ({ stored }) => stored));
  }

  /** A changed route is this router's own, and is merged again if the router later joins a cluster. */
  private commitAlone(uri: string, declaration: Declaration | null): void {
    this.commit([{ uri, entry: declaration?.entry ?? {}, state: declaration?.state ?? {} }]);
  }

  private assertWritable(): void {
    if (!this.isWritable) throw new OperatorError("the router is being upgraded\nNothing was changed. Try again.");
  }

  private validate(uri: string, { entry, state }: Declaration, latest: Declaration | null): Declaration {
    const text = JSON.stringify({ entry, state });
    if (Buffer.byteLength(text) > MAX_ROUTE_BYTES) {
      throw new UsageError(`the route ${uri} is too large\nA route may have ${MAX_ROUTE_BYTES / 1024} KiB of JSON.`);
    }
    const declaration = JSON.parse(text) as Declaration;
    // A file that has gone missing must not keep a route from going into maintenance.
    if (isDeepStrictEqual(declaration.entry, latest?.entry)) return declaration;
    // What deploys keep is about the targets, and goes with the last of them.
    const isByDeploy = !isDeepStrictEqual(declaration.state.deploy, latest?.state.deploy);
    if (toStaticRoute(uri, declaration).targets.length === 0 && !isByDeploy) delete declaration.state.deploy;
    return withoutStaleDialects(declaration);
  }

  private hold(stored: StoredRoute): Held {
    const route = describe(stored.uri, stored);
    return { stored, route, served: route && this.compile(route) };
  }

  private compile(route: DeclaredRoute): StaticRoute {
    const { uri } = route;
    try {
      return this.decorators.reduce((served, decorate) => decorate(served, route), toStaticRoute(uri, route));
    } catch (error) {
      if (!(error instanceof OperatorError)) throw error;
      const last = this.served(uri);
      if (error.message.startsWith("error_pages:")) {
        this.log.error({ route: uri, cause: error.message }, "cannot read a declared route's error pages");
        const served = this.compile({ ...route, entry: withoutKey(route.entry, "error_pages") });
        const errorPages = last?.rules?.errorPages;
        return errorPages ? { ...served, rules: { ...served.rules, errorPages } } : served;
      }
      const outcome = last ? "it is served as before" : "its requests get 403";
      this.log.error({ route: uri, cause: error.message }, `cannot use a declared route; ${outcome}`);
      // The entry may hold a protection, so the route must not be left open.
      const kept = last ?? { uri, targets: [], rules: { access: { allow: [], deny: ["0.0.0.0/0", "::/0"] } } };
      return withMaintenance({ ...kept, rules: { ...kept.rules, maintenance: undefined } }, route);
    }
  }

  private replace(next: Map<string, Held>): void {
    const former = this.held;
    this.held = next;
    this.serve([...next.values()].flatMap(({ served }) => served ?? []));
    const heard = [this.listening];
    for (const uri of new Set([...former.keys(), ...next.keys()])) {
      const [now, before] = [this.get(uri), former.get(uri)?.route ?? null];
      if (now?.revision === before?.revision) continue;
      for (const listener of this.listeners) heard.push(this.tell(listener, uri, now, before));
    }
    this.listening = Promise.all(heard).then(() => {});
  }

  private async tell(listener: DeclaredListener, ...event: Parameters<DeclaredListener>): Promise<void> {
    try {
      await listener(...event);
    } catch (error) {
      this.log.error({ route: event[0], cause: messageOf(error) }, "cannot act on a change of a declared route");
    }
  }
}

function withMaintenance(served: StaticRoute, { state }: Declaration): StaticRoute {
  if (state.maintenance === undefined) return served;
  return { ...served, rules: { ...served.rules, maintenance: state.maintenance as unknown as Maintenance } };
}

function describe(uri: string, { entry, state }: Declaration): DeclaredRoute | null {
  if (isEmpty({ entry, state })) return null;
  const text = JSON.stringify({ entry, state }, withSortedKeys);
  return { uri, revision: createHash("sha256").update(text).digest("hex").slice(0, 16), entry, state };
}

function withSortedKeys(_key: string, value: unknown): unknown {
  if (typeof value !== "object" || value === null || Array.isArray(value)) return value;
  return Object.fromEntries(Object.entries(value).sort(([one], [other]) => (one < other ? -1 : 1)));
}

function isSame(route: StoredRoute, other: StoredRoute | undefined): boolean {
  if (!other) return isEmpty(route) && !route.sharing?.unsent;
  return isDeepStrictEqual([route.entry, route.state, route.sharing], [other.entry, other.state, other.sharing]);
}

function assertRevision(uri: string, current: DeclaredRoute | null, wanted: string | undefined): void {
  if (wanted === undefined || (current && (wanted === "*" || wanted === current.revision))) return;
  throw new RevisionMismatch(`the route ${uri} has changed since it was read\nNothing was changed. Read it again.`);
}
