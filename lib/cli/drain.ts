// `drain` and `rebalance`. The router does the work, so it goes on if the command is interrupted.
import { UsageError } from "../base/errors.js";
import * as kinds from "../config/kinds.js";
import { type Flags, readValue } from "../config/layers.js";
import * as routeKinds from "../config/route-kinds.js";
import type { ControlClient } from "../processes/ipc/control-client.js";
import { untilDrained, untilRebalanced } from "../processes/ipc/drain-waits.js";
import { optionalFlag } from "./flags.js";
import { print, printJson, table, tell, warn } from "./print.js";

export async function drain(flags: Flags, router: ControlClient): Promise<void> {
  const uri = readValue(routeKinds.uri, flags.uri, "URI");
  const target = readValue(routeKinds.target, flags.target, "TARGET");
  const over = optionalFlag(flags, "over", kinds.duration(0));
  if (flags.undo) {
    if (over !== undefined) throw new UsageError("--undo takes no --over\nLeave one of them out.");
    const result = await router.call("drain-undo", { uri, target });
    if (result.warning) warn(result.warning);
    if (flags.json) return printJson(result);
    return print(`${result.was_drained ? "Serving again:" : "Was not drained:"} ${result.route} -> ${result.address}`);
  }

  const result = await router.call("drain", { uri, target, over });
  if (result.warning) warn(result.warning);
  const { route, address, websockets, requests } = result;
  const deadline = performance.now() + result.over_ms;
  if (websockets > 0 && !flags.json) tell(closingText(websockets, result.over_ms));
  if (requests > 0 && !flags.json) tell(`waiting up to ${result.over_ms / 1000} s for ${countOf(requests, "request")}`);
  const left = await untilDrained(router, route, address, deadline);
  if (!left.is_complete) warn("a worker did not say how many requests it has, so more may be in flight");
  if (flags.json) return printJson({ ...result, requests_left: left.requests });
  const rest = left.requests > 0 ? `, with ${countOf(left.requests, "request")} still in flight` : "";
  print(`Drained ${route} -> ${address}${rest}`);
}

export async function rebalance(flags: Flags, router: ControlClient): Promise<void> {
  const uri = readValue(routeKinds.uri, flags.uri, "URI");
  const over = optionalFlag(flags, "over", kinds.duration(0));
  const plan = await router.call("rebalance", { uri, over });
  if (plan.closing > 0 && !flags.json) tell(closingText(plan.closing, plan.over_ms));

  await untilRebalanced(router, plan);
  if (flags.json) return printJson(plan);
  if (plan.closing === 0) return print(`Nothing to close: ${plan.route} is as even as it can be.`);
  const rows = plan.endpoints.map(({ address, open, sticky, closing }) => [address, open, sticky, closing].map(String));
  print(table([["ENDPOINT", "HAD", "STICKY", "CLOSED"], ...rows]));
}

function closingText(count: number, over: number): string {
  return `closing ${countOf(count, "WebSocket")} within ${over / 1000} s`;
}

function countOf(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}
