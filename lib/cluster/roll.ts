// Moves nodes one at a time. Each records its own move as an exception, and the setting changes only when all have
// moved. So a roll that fails or dies leaves every node where it is, and says so.
import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import type { NatsConnection } from "nats";
import { OperatorError } from "../base/errors.js";
import { nearest, quote } from "../config/wording.js";
import { askNode, type Survey } from "../registry/cluster/survey.js";
import type { LockHolder, SwitchOutcome, NodeReport, ClusterSetting, Stack } from "../registry/cluster/messages.js";
import { mergeKnown } from "../registry/cluster/setting.js";

const POLL_MS = 100;
/** Long enough for the bus to fail over. */
const SILENCE_MS = 15_000;

export interface RollOrder {
  stack: Stack;
  /** The one node of a trial. */
  only?: string;
}

export interface NodeResult {
  node: string;
  result: "switched" | "unchanged" | "failed" | "not reached" | "would switch";
  running: NodeReport["running"] | "unknown";
  gap_ms: number | null;
  cause?: string;
  warning?: string;
}

export interface RollResult {
  setting: ClusterSetting;
  nodes: NodeResult[];
  down: string[];
}

export interface RollListener {
  step(node: string, step: string): void;
  done(result: NodeResult): void;
}

/** The nodes that an order is for. */
export function chooseNodes({ nodes, down }: Survey, only: string | undefined): NodeReport[] {
  if (only === undefined) return nodes;
  const chosen = nodes.filter(({ node }) => node === only);
  if (chosen.length > 0) return chosen;
  if (down.includes(only)) throw new OperatorError(`the node ${only} is down\nStart its agent, and try again.`);
  const names = nodes.map(({ node }) => node);
  const near = nearest(only, names);
  throw new OperatorError(
    `there is no node ${quote(only)}\n${near ? `Did you mean ${near}?` : `There are ${names.join(", ")}.`}`,
  );
}

export function dryRun(survey: Survey, { stack, only }: RollOrder): RollResult {
  const nodes = chooseNodes(survey, only).map(({ node, running }): NodeResult => {
    return { node, result: running === stack ? "unchanged" : "would switch", running, gap_ms: null };
  });
  return { setting: survey.setting, nodes, down: survey.down };
}

/** A new revision also ends every exception, and a node that is down may hold one. */
export function nextSetting({ setting, nodes, down }: Survey, stack: Stack, id: string): ClusterSetting {
  const isTrue = setting.stack === stack && down.length === 0 && nodes.every(({ exception }) => exception === null);
  return isTrue ? setting : { revision: setting.revision + 1, stack, id };
}

/** Call it with the cluster's lock held by `holder`. */
export async function roll(
  bus: NatsConnection,
  holder: LockHolder,
  survey: Survey,
  { stack, only }: RollOrder,
  progress: RollListener,
): Promise<RollResult> {
  const nodes: NodeResult[] = [];
  let hasFailed = false;
  for (const report of chooseNodes(survey, only)) {
    const { node, running } = report;
    if (hasFailed) {
      nodes.push({ node, result: "not reached", running, gap_ms: null });
      continue;
    }
    const result = await switchNode(bus, node, { holder, stack, setting: survey.setting }, progress);
    progress.done(result);
    nodes.push(result);
    hasFailed = result.result === "failed";
  }
  if (hasFailed || only !== undefined) return { setting: survey.setting, nodes, down: survey.down };

  const setting = nextSetting(survey, stack, holder.id);
  const known = mergeKnown(survey.nodes.map((report) => report.known));
  const store = async (result: NodeResult): Promise<boolean> => {
    const report = await askNode(bus, result.node, { op: "store", holder, setting, known });
    const trouble = report ? report.refusal : "it did not answer";
    if (trouble) result.warning = `it has not stored the setting, and will take it from the others: ${trouble}`;
    return !trouble;
  };
  if (!(await Promise.all(nodes.map(store))).includes(true)) {
    throw new OperatorError("every node has switched, but none has confirmed the new setting\nRun the command again.");
  }
  return { setting, nodes, down: survey.down };
}

/** Repeats the request, in case a message is lost. A node carries out each `id` only once. */
async function switchNode(
  bus: NatsConnection,
  node: string,
  order: { holder: LockHolder; stack: Stack; setting: ClusterSetting },
  progress: RollListener,
): Promise<NodeResult> {
  const id = randomUUID();
  const failed = (running: NodeResult["running"], cause: string): NodeResult => {
    return { node, result: "failed", running, gap_ms: null, cause };
  };
  let acceptedBy: string | null = null;
  let lastStep = "";
  for (let heardAt = performance.now(); performance.now() - heardAt < SILENCE_MS; await sleep(POLL_MS)) {
    const report: NodeReport | null = await askNode(
      bus,
      node,
      acceptedBy ? { op: "report" } : { op: "switch", id, ...order },
    );
    if (!report) continue;
    heardAt = performance.now();
    if (report.refusal) return failed(report.running, report.refusal);
    if (report.outcome?.id === id) return resultOf(report, report.outcome);
    acceptedBy ??= report.instance;
    if (report.instance !== acceptedBy) return failed("unknown", "its agent restarted during the switch");
    const step = report.activity?.step ?? lastStep;
    if (step !== lastStep) progress.step(node, step);
    lastStep = step;
  }
  return failed("unknown", `it has not answered for ${SILENCE_MS / 1000} s`);
}

function resultOf({ node, running }: NodeReport, { cause, warning, gap_ms }: SwitchOutcome): NodeResult {
  const result = cause !== undefined ? "failed" : gap_ms === null ? "unchanged" : "switched";
  return { node, result, running, gap_ms, cause, warning };
}
