import { OperatorError } from "../../../base/errors.js";
import { readRoute, staticAnnouncement } from "../../../registry/announcement.js";
import { sameEndpoint } from "../../../registry/equality.js";
import { isName } from "../../../registry/hosts.js";
import type { Source } from "../../../registry/route.js";
import type { Table } from "../../../registry/table.js";
import { deadPortError } from "../health/dead-port.js";
import type { CommandEntries } from "./command.js";

const HELD_BY: Record<Exclude<Source, "added">, string> = {
  config: "It comes from the configuration or --route: remove it there.",
  lease: "It is held by `router2g register`: stop that command.",
  bus: "It is registered on the bus: stop or unregister the app.",
};

export const ROUTE_COMMANDS: CommandEntries = {
  async "route-add"({ uri, target, probe }, { settings, table, log, settle }) {
    const { registry, added, names } = table;
    const announcement = staticAnnouncement(uri, target);
    const [route] = announcement.routes;
    const { address, endpoint } = announcement.registration;
    const isNew = await table.admit(endpoint, () => {
      const held = registry.routes.get(route)?.find(address, "added")?.registration.endpoint;
      if (held && sameEndpoint(held, endpoint)) return false;
      const others = added.all.filter((entry) => entry.routes[0] !== route || entry.registration.address !== address);
      added.save([...others, announcement]);
      registry.register("added", announcement, performance.now());
      log.info({ route, address }, "added a route");
      return true;
    });
    // The endpoint has been admitted, and of a name only the addresses that are not forbidden are tried.
    const ips = isName(endpoint.host) ? names.allowedAddressesOf(endpoint.host) : [endpoint.host];
    const [error] = await Promise.all([
      probe ? deadPortError(ips, endpoint.port, settings.proxy.sourceAddresses) : null,
      settle(),
    ]);
    let warning: string | undefined;
    if (names.isUnresolved(endpoint.host)) warning = `${endpoint.host} does not resolve; the router will keep trying`;
    else if (error) warning = `${address} takes no connections (${error}); requests to it will fail until it does`;
    return { route, address, added: isNew, warning };
  },
  async "route-remove"({ uri, target }, { table, log, settle }) {
    const { registry, added } = table;
    const route = readRoute(uri, true);
    const address = target && staticAnnouncement(uri, target).registration.address;
    const matching = added.all.filter(
      ({ routes, registration }) => routes[0] === route && (!address || registration.address === address),
    );
    if (matching.length === 0) throw nothingToRemove(table, route, address);
    added.save(added.all.filter((entry) => !matching.includes(entry)));
    const removed = matching.map(({ registration }) => registration.address);
    for (const address of removed) registry.unregister("added", { routes: [route], address });
    log.info({ route, addresses: removed }, "removed a route");
    await settle();
    return { route, removed };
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
