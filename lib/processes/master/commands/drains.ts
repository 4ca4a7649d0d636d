import { readRoute, staticAnnouncement } from "../../../registry/announcement.js";
import type { ControlCalls } from "../../ipc/control-messages.js";
import type { CommandEntries } from "./command.js";

export const DRAIN_COMMANDS: CommandEntries = {
  drain: (request, { drains }) => drains.drain(...routeAndAddress(request), request.over),
  "drain-undo": (request, { drains }) => drains.undo(...routeAndAddress(request)),
  rebalance: ({ uri, over }, { drains }) => drains.rebalance(readRoute(uri, true), over),
  websockets: ({ route, addresses }, { drains }) => drains.count(route, addresses),
  requests: ({ route, address }, { drains }) => drains.countRequests(route, address),
};

function routeAndAddress({ uri, target }: ControlCalls["drain-undo"]["request"]): [route: string, address: string] {
  const { routes, registration } = staticAnnouncement(uri, target);
  return [routes[0], registration.address];
}
