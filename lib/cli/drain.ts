// `drain` and `rebalance`. The router does the work, so it goes on if the command is interrupted.
import { setTimeout as delay } from "node:timers/promises";
import { OperatorError, UsageError } from "../base/errors.js";
import * as kinds from "../config/kinds.js";
import { type Flags, readValue } from "../config/layers.js";
import * as routeKinds from "../config/route-kinds.js";
import { type ControlClient, NoAnswer } from "../processes/ipc/control-client.js";
import type { ControlCalls } from "../processes/ipc/control-messages.js";
import { CLOSE_TIMEOUT_MS } from "../transport/tunnels.js";
import { optionalFlag } from "./flags.js";
import { print, printJson, table, tell, warn } from "./print.js";

const POLL_MS = 200;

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

/** The router closes the WebSockets, so those always end. Requests are waited for only until `deadline`. */
async function untilDrained(
  router: ControlClient,
  route: string,
  address: string,
  deadline: number,
): Promise<ControlCalls["requests"]["result"]> {
  for (; ; await delay(POLL_MS)) {
    const counts = await unlessReplaced(router.call("websockets", { route, addresses: [address] }));
    if (!counts) continue;
    if (counts.endpoints[0].is_served) {
      throw new OperatorError(
        `${route} -> ${address} is in service again\nThe drain was undone, or the address was registered anew.`,
      );
    }
    if (counts.endpoints[0].open > 0 || !counts.is_complete) continue;
    const left = await unlessReplaced(router.call("requests", { route, address }));
    if (left?.websockets_elsewhere && performance.now() < deadline + CLOSE_TIMEOUT_MS) continue;
    if (left && ((left.requests === 0 && left.is_complete) || performance.now() >= deadline)) return left;
  }
}

export async function rebalance(flags: Flags, router: ControlClient): Promise<void> {
  const uri = readValue(routeKinds.uri, flags.uri, "URI");
  const over = optionalFlag(flags, "over", kinds.duration(0));
  const plan = await router.call("rebalance", { uri, over });
  if (plan.closing > 0 && !flags.json) tell(closingText(plan.closing, plan.over_ms));

  // New WebSockets can hide the closes from the counts, so stop at a deadline.
  const deadline = performance.now() + plan.over_ms + CLOSE_TIMEOUT_MS;
  const addresses = plan.endpoints.map(({ address }) => address);
  const overfull = new Set(plan.endpoints.filter(({ closing }) => closing > 0));
  while (overfull.size > 0 && performance.now() < deadline) {
    await delay(POLL_MS);
    const counts = await unlessReplaced(router.call("websockets", { route: plan.route, addresses }));
    if (!counts?.is_complete) continue;
    plan.endpoints.forEach((endpoint, index) => {
      if (counts.endpoints[index].open <= endpoint.open - endpoint.closing) overfull.delete(endpoint);
    });
    const gone = addresses.find((_, index) => !counts.endpoints[index].is_served);
    if (gone) {
      throw new OperatorError(
        `${plan.route} -> ${gone} is out of service, which ends the rebalance\nRun it again to even out the rest.`,
      );
    }
  }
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

/** Null if the master was replaced under the question. */
async function unlessReplaced<Result>(call: Promise<Result>): Promise<Result | null> {
  try {
    return await call;
  } catch (error) {
    if (error instanceof NoAnswer) return null;
    throw error;
  }
}
