import type { BoundedWarning } from "../base/log.js";
import type { StaticRoute, Target } from "../config/router-settings.js";
import { formatAddress } from "../routing/changes.js";
import { type Announcement, staticAnnouncement, uriOf } from "./announcement.js";
import { ForbiddenBackend } from "./backend-validator.js";
import type { OperatorEntries } from "./operator-entries.js";
import type { Registry } from "./registry.js";

/** Keeps the registry in step with the operator's routes: those of the configuration, and those that were declared. */
export class StaticRoutes {
  private configured: StaticRoute[] = [];
  private servedFromFile: StaticRoute[] = [];
  private declaredRoutes: StaticRoute[] = [];

  constructor(
    private readonly registry: Registry,
    private readonly entries: OperatorEntries,
    private readonly refused: BoundedWarning,
  ) {}

  /** Replaces the routes of the configuration. */
  configure(routes: StaticRoute[]): void {
    this.configured = routes;
    this.entries.update(routes, this.declaredRoutes, () => this.serveFileTargets());
  }

  /** Replaces the declared routes. Their targets have the source "added", and their options outrank the file's. */
  declare(routes: StaticRoute[]): void {
    const [before, after] = [new Set(this.declaredRoutes), new Set(routes)];
    const former = this.declaredRoutes.filter((route) => !after.has(route));
    const changed = routes.filter((route) => !before.has(route));
    this.declaredRoutes = routes;
    if (former.length + changed.length === 0) return;
    this.entries.update(this.configured, routes, () => {
      // A deploy's targets come before the file's go, and go after the file's are back.
      this.replaceTargets("added", [], changed);
      if ([...former, ...changed].some(({ replacesFile }) => replacesFile)) this.serveFileTargets(false);
      this.replaceTargets("added", former, changed);
    });
  }

  /** All but those that a deploy has replaced. */
  private serveFileTargets(hasFileChanged = true): void {
    const replaced = new Set(this.declaredRoutes.flatMap(({ uri, replacesFile }) => (replacesFile ? uri : [])));
    const former = this.servedFromFile;
    const routes = (this.servedFromFile = this.configured.filter(({ uri }) => !replaced.has(uri)));
    const [before, after] = [new Set(hasFileChanged ? [] : former), new Set(hasFileChanged ? [] : routes)];
    this.replaceTargets(
      "config",
      former.filter((route) => !after.has(route)),
      routes.filter((route) => !before.has(route)),
    );
  }

  /** New targets come before old ones go, so no route is ever empty. */
  private replaceTargets(source: "config" | "added", former: StaticRoute[], routes: StaticRoute[]): void {
    const { registry } = this;
    const addressesOf = (targets: Target[]): string[] => targets.map(({ host, port }) => formatAddress(host, port));
    for (const { uri, targets } of routes) {
      for (const target of targets) this.registerStatic(source, staticAnnouncement(uriOf(uri), target));
    }
    const wanted = new Map(routes.map(({ uri, targets }) => [uri, new Set(addressesOf(targets))]));
    for (const { uri, targets } of former) {
      for (const address of addressesOf(targets)) {
        if (!wanted.get(uri)?.has(address)) registry.unregister(source, { routes: [uri], address });
      }
    }
  }

  /** A static route that is refused stays on record, and serves once a reload allows it. */
  private registerStatic(source: "config" | "added", announcement: Announcement): void {
    try {
      this.registry.register(source, announcement, performance.now());
    } catch (error) {
      if (!(error instanceof ForbiddenBackend)) throw error;
      this.refused.warn({ route: announcement.routes[0], what: "endpoint", cause: error.message });
    }
  }
}
