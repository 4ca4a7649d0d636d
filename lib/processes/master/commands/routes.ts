import { OperatorError } from "../../../base/errors.js";
import { readRoute, staticAnnouncement } from "../../../registry/announcement.js";
import { addressOf, isEmpty, targetsOf, withoutUndefined, withTargets } from "../../../registry/declared-route.js";
import { reachWarning } from "../../../registry/declared.js";
import { sameEndpoint } from "../../../registry/equality.js";
import { isName } from "../../../registry/hosts.js";
import type { Source } from "../../../registry/route.js";
import type { Table } from "../../../registry/table.js";
import { isUnixSocket } from "../../../routing/changes.js";
import { deadPortError } from "../health/dead-port.js";
import type { CommandEntries } from "./command.js";
import { withinRights } from "./route-options.js";

const HELD_BY: Record<Exclude<Source, "added">, string> = {
  config: "It comes from the configuration or --route: remove it there.",
  lease: "It is held by `router2g register`: stop that command.",
  bus: "It is registered on the bus: stop or unregister the app.",
};

export const ROUTE_COMMANDS: CommandEntries = {
  async "route-add"({ uri, target, probe }, { settings, table, log, settle }) {
    const { names } = table;
    const announcement = staticAnnouncement(uri, target);
    const [route] = announcement.routes;
    const { address, endpoint } = announcement.registration;
    const { host, port, tls, protocol, weight } = endpoint;
    const wanted = { host, port, tls: tls !== undefined, serverName: tls?.serverName, protocol, weight };
    const held = table.registry.routes.get(route)?.find(address, "added")?.registration.endpoint;
    const isNew = !held || !sameEndpoint(held, endpoint);
    const reach = await table.admit(endpoint, () =>
      table.declared.update(route, (current) => {
        const others = current ? targetsOf(current) : [];
        const at = others.findIndex((other) => addressOf(other) === address);
        return withTargets(current, at === -1 ? [...others, wanted] : others.with(at, { ...others[at], ...wanted }));
      }),
    );
    if (isNew) log.info({ route, address }, "added a route");
    // The endpoint has been admitted, and of a name only the addresses that are not forbidden are tried.
    const ips = isName(endpoint.host) ? names.allowedAddressesOf(endpoint.host) : [endpoint.host];
    const [error] = await Promise.all([
      probe ? deadPortError(ips, endpoint.port, settings.proxy.sourceAddresses) : null,
      settle(),
    ]);
    let warning: string | undefined;
    if (names.isUnresolved(endpoint.host)) warning = `${endpoint.host} does not resolve; the router will keep trying`;
    else if (error) warning = `${address} takes no connections (${error}); requests to it will fail until it does`;
    return { route, address, added: isNew, warning: warning ?? reachWarning(reach) };
  },
  async "route-remove"({ uri, target }, { table, log, settle, caller }) {
    const route = readRoute(uri, true);
    const address = target && staticAnnouncement(uri, target).registration.address;
    let removed: string[] = [];
    const reach = await table.declared.update(
      route,
      (current) => {
        const targets = current ? targetsOf(current) : [];
        removed = targets
          .filter(({ host }) => !(caller.isRemote && isUnixSocket(host)))
          .map(addressOf)
          .filter((one) => !address || one === address);
        if (removed.length === 0 && (address || !current || isEmpty({ ...current, state: {} }))) {
          throw nothingToRemove(table, route, address);
        }
        // Without a target the whole declaration goes, but a route in maintenance stays so.
        const state = withoutUndefined({ maintenance: current?.state.maintenance });
        if (!address) return withinRights(caller, { entry: {}, state }, current);
        return withTargets(
          current,
          targets.filter((one) => addressOf(one) !== address),
        );
      },
      { ifRevision: caller.ifRevision },
    );
    log.info({ route, addresses: removed }, "removed a route");
    await settle();
    return { route, removed, warning: reachWarning(reach) };
  },
};

function nothingToRemove(table: Table, route: string, address: string | undefined): OperatorError {
  const what = address ? `${route} to ${address}` : route;
  const endpoints = [...(table.registry.routes.get(route)?.endpoints() ?? [])];
  const source = endpoints.find(({ registration }) => !address || registration.address === address)?.source;
  if (source === undefined || source === "added") {
    return new OperatorError(`there is no route ${what}\n\`router2g routes\` lists those that there are.`);
  }
  return new OperatorError(`the route ${what} was not made by \`route add\`\n${HELD_BY[source]}`);
}
