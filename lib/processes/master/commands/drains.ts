import { readRoute, staticAnnouncement } from "../../../registry/announcement.js";
import type { ControlCalls } from "../../ipc/control-messages.js";
import type { CommandEntries } from "./command.js";
import { reached } from "./route-options.js";

export const DRAIN_COMMANDS: CommandEntries = {
  async drain(request, { drains }) {
    const result = await drains.drain(...routeAndAddress(request), request.over);
    return { ...result, ...reached(await drains.announce(result.route, result.address, result.over_ms)) };
  },
  async "drain-undo"(request, { drains }) {
    const result = await drains.undo(...routeAndAddress(request));
    return { ...result, ...reached(await drains.announce(result.route, result.address, null)) };
  },
  rebalance: ({ uri, over }, { drains }) => drains.rebalance(readRoute(uri, true), over),
  websockets: ({ route, addresses }, { drains }) => drains.count(route, addresses),
  async requests({ route, address }, { drains }) {
    const own = await drains.countRequests(route, address);
    const others = await drains.loadElsewhere(route, address);
    return {
      requests: own.requests + others.requests,
      is_complete: own.is_complete && others.is_complete,
      websockets_elsewhere: others.websockets || undefined,
    };
  },
};

function routeAndAddress({ uri, target }: ControlCalls["drain-undo"]["request"]): [route: string, address: string] {
  const { routes, registration } = staticAnnouncement(uri, target);
  return [routes[0], registration.address];
}
