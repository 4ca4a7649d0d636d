import { createInbox, type NatsConnection } from "nats";
import { OperatorError } from "../../base/errors.js";
import { whyTooLarge } from "../bus/client.js";
import {
  CLUSTER_PROTOCOL,
  decode,
  type AgentRequestBody,
  type NodeReport,
  reportSchema,
  type ClusterSetting,
  SUBJECT,
} from "./messages.js";
import { mergeKnown, newest } from "./setting.js";

/** After this long, a node that has not answered is down. */
const ANSWER_MS = 2000;
/** The least time to wait for answers, so that nodes not yet known can reply. */
const SETTLE_MS = 250;

export interface Survey {
  setting: ClusterSetting;
  /** In the order of their names. */
  nodes: NodeReport[];
  /** Known to the others, and silent. */
  down: string[];
}

export function surveyOf(reports: NodeReport[]): Survey {
  const nodes = reports.toSorted((a, b) => (a.node < b.node ? -1 : 1));
  const answered = new Set(nodes.map(({ node }) => node));
  return {
    setting: newest(nodes.map(({ setting }) => setting)),
    nodes,
    down: mergeKnown(nodes.map(({ known }) => known)).flatMap(([name]) => (answered.has(name) ? [] : name)),
  };
}

/** What each node runs. With `probe`, each looks at its port first. An agent gives its own name as `from`. */
export async function askEveryNode(
  bus: NatsConnection,
  options: { probe?: boolean; from?: string } = {},
): Promise<Survey> {
  const isWhole = (reports: NodeReport[]): boolean => reports.length > 0 && surveyOf(reports).down.length === 0;
  return surveyOf(await collect(bus, { op: "report", ...options }, SETTLE_MS, isWhole));
}

/** Null if it does not answer. */
export async function askNode(bus: NatsConnection, to: string, question: AgentRequestBody): Promise<NodeReport | null> {
  const reports = await collect(bus, { ...question, to }, 0, ({ length }) => length > 0);
  return reports.at(0) ?? null;
}

const encode = (question: AgentRequestBody): string => JSON.stringify({ protocol: CLUSTER_PROTOCOL, ...question });

/** Sends a request that may be lost, and whose answers are of no interest. */
export function tellNodes(bus: NatsConnection, question: AgentRequestBody): void {
  const request = encode(question);
  if (!bus.isClosed() && whyTooLarge(bus, request) === null) bus.publish(SUBJECT, request);
}

/** Throws `OperatorError` if the bus takes no request so large. */
async function collect(
  bus: NatsConnection,
  question: AgentRequestBody,
  atLeastMs: number,
  isWhole: (reports: NodeReport[]) => boolean,
): Promise<NodeReport[]> {
  if (bus.isClosed()) return [];
  const request = encode(question);
  const cause = whyTooLarge(bus, request);
  if (cause !== null)
    throw new OperatorError(`cannot ask the agents: ${cause}\nRaise max_payload on the bus's servers.`);
  return new Promise((resolve) => {
    const reports = new Map<string, NodeReport>();
    let isSettled = atLeastMs === 0;
    const finish = (): void => {
      timers.forEach(clearTimeout);
      replies.unsubscribe();
      resolve([...reports.values()]);
    };
    const check = (): void => void (isSettled && isWhole([...reports.values()]) && finish());
    const settle = (): void => {
      isSettled = true;
      check();
    };
    const timers = [setTimeout(settle, atLeastMs), setTimeout(finish, ANSWER_MS)];
    const inbox = createInbox();
    const replies = bus.subscribe(inbox, {
      callback: (error, message) => {
        const report = error ? null : decode(reportSchema, message.string());
        if (!report) return;
        reports.set(report.instance, report);
        check();
      },
    });
    bus.publish(SUBJECT, request, { reply: inbox });
  });
}
