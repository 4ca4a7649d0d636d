import { hostname } from "node:os";
import type { NatsConnection } from "nats";
import { OperatorError, UsageError } from "../base/errors.js";
import { within } from "../base/waiting.js";
import { connectToBus } from "../registry/bus/client.js";
import { describeDenial, watchDenials } from "../registry/bus/denials.js";
import { troubleOf } from "../registry/bus/dialler.js";
import { busConnectionOptions } from "../registry/bus/options.js";
import { askEveryNode, type Survey } from "../registry/cluster/survey.js";
import { ClusterLock } from "../cluster/lock.js";
import { describeStack, type NodeReport, type ClusterSetting } from "../registry/cluster/messages.js";
import { chooseNodes, type NodeResult, type RollOrder, dryRun, roll, type RollResult } from "../cluster/roll.js";
import type { Flags } from "../config/layers.js";
import { loadSettings } from "../config/load.js";
import { busOfAgent } from "./control.js";
import { stateDirOf } from "./flags.js";
import { lastOf } from "./parser.js";
import { exitWith, print, printJson, table, tell, warn } from "./print.js";

const KEY = "alternative_processes";
const FLUSH_MS = 1000;

export async function configCluster(flags: Flags): Promise<void> {
  const only = lastOf(flags, "node");
  const stack = askedStack(flags);
  const bus = await joinBus(flags);
  void watchDenials(bus, (subject) => warn(describeDenial(subject)));
  try {
    const survey = await askEveryNode(bus, { probe: true });
    if (survey.nodes.length === 0) {
      throw new OperatorError(
        "no agent answers on the bus\nRun `router2g agent` on each router node, with the same --nats.",
      );
    }
    const nodes = chooseNodes(survey, only);
    if (stack === null) return show(only === undefined ? survey : { ...survey, nodes, down: [] }, flags);
    const order = { stack, only };
    conclude(flags["dry-run"] ? dryRun(survey, order) : await change(bus, survey, order, flags), order, flags);
  } finally {
    await within(FLUSH_MS, bus.flush()).catch(() => {});
    await bus.close();
  }
}

function askedStack({ append, remove }: Flags): RollOrder["stack"] | null {
  if (append === undefined && remove === undefined) return null;
  if (append !== undefined && remove !== undefined)
    throw new UsageError("--append and --remove are both given\nGive one.");
  const flag = append === undefined ? "--remove" : "--append";
  if ([append ?? remove].flat().join(" ") !== `${KEY} router2g`) {
    throw new UsageError(
      `${KEY} is the cluster's one setting, and router2g its one value\nGive ${flag} ${KEY} router2g.`,
    );
  }
  return append === undefined ? "legacy" : "router2g";
}

/** The client's own reconnection keeps one connection, and so a roll, alive while the bus fails over. */
async function joinBus(flags: Flags): Promise<NatsConnection> {
  const { settings } = loadSettings(flags, process.env);
  const access = settings.nats.length > 0 ? settings : await busOfAgent(stateDirOf(flags));
  if (!access)
    throw new UsageError(
      "no bus is named, and no agent was found here to ask\nGive --nats, or a --config that names it.",
    );
  const options = busConnectionOptions(access);
  try {
    return await connectToBus({ ...options, name: "router2g config cluster" });
  } catch (error) {
    const { server, cause, advice } = troubleOf([options.servers].flat().join(", "), error);
    const hint = advice ? `${advice[0].toUpperCase()}${advice.slice(1)}.` : "Check --nats, and that the bus is up.";
    throw new OperatorError(`cannot use the bus at ${server}: ${cause}\n${hint}`);
  }
}

async function change(bus: NatsConnection, survey: Survey, order: RollOrder, flags: Flags): Promise<RollResult> {
  const lock = new ClusterLock(bus, `a move to ${describeStack(order.stack)}, from ${hostname()} (pid ${process.pid})`);
  const interrupt = (): void => {
    lock.release();
    const failure = new OperatorError(
      "interrupted; a node that is switching carries on\nRun the command again to finish.",
    );
    void within(
      FLUSH_MS,
      bus.flush().catch(() => {}),
    ).then(() => exitWith(failure));
  };
  for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, interrupt);
  const say = flags.json ? tell : print;
  try {
    const locked = await lock.take(survey);
    if (locked.nodes.length === 0)
      throw new OperatorError("the agents have stopped answering\nCheck the bus, and try again.");
    return await roll(bus, lock.holder, locked, order, {
      step: (node, step) => say(`${node}: ${step}`),
      done: (result) => say(`${result.node}: ${describeResult(result)}`),
    });
  } finally {
    lock.release();
  }
}

function describeResult({ result, running, gap_ms }: NodeResult): string {
  const gap = gap_ms === null ? "" : `, after a gap of ${gap_ms} ms`;
  if (running === "unknown") return "failed";
  if (result === "would switch") return `would switch from ${describeStack(running)}`;
  const verb = result === "failed" ? "failed, and runs" : result === "unchanged" ? "already runs" : "now runs";
  return `${verb} ${describeStack(running)}${gap}`;
}

function conclude({ setting, nodes, down }: RollResult, { stack, only }: RollOrder, flags: Flags): void {
  for (const { node, warning } of nodes) if (warning) warn(`${node}: ${warning}`);
  const failed = nodes.find(({ result }) => result === "failed");
  const catchesUp = failed || only !== undefined ? "" : "; it will take the setting when it is back";
  for (const node of down) warn(`${node} is down${catchesUp}`);
  if (flags.json) printJson({ ...settingJson(setting), ok: !failed, dry_run: Boolean(flags["dry-run"]), nodes, down });
  else if (flags["dry-run"])
    print([...nodes.map((one) => `${one.node}: ${describeResult(one)}`), "Nothing has changed."].join("\n"));
  else print(describeSetting(setting));
  if (!failed) return;
  const moved = nodes.filter(({ result }) => result === "switched").map(({ node }) => node);
  const undo =
    moved.length > 0 ? `, or move ${moved.join(", ")} back with ${stack === "legacy" ? "--append" : "--remove"}` : "";
  throw new OperatorError(
    `${failed.node} did not switch to ${describeStack(stack)}: ${failed.cause?.replaceAll("\n", " ")}\n` +
      `The roll has stopped. Mend that and run the command again${undo}.`,
  );
}

function settingJson({ stack, revision }: ClusterSetting): { [KEY]: string[]; revision: number } {
  return { [KEY]: stack === "router2g" ? ["router2g"] : [], revision };
}

function describeSetting({ stack, revision }: ClusterSetting): string {
  return `${KEY}: [${stack === "router2g" ? "router2g" : ""}] (revision ${revision})`;
}

function noteOn({ activity, exception, setting, running }: NodeReport, cluster: ClusterSetting): string {
  if (activity) return activity.step;
  if (exception && exception.revision >= cluster.revision) return exception.cause ?? "apart from the setting";
  return running !== cluster.stack || setting.revision < cluster.revision ? "catching up" : "";
}

function show({ setting, nodes, down }: Survey, flags: Flags): void {
  const rows = [
    ...nodes.map((report) => {
      const { node, running, healthy } = report;
      return { node, up: true, running, healthy, revision: report.setting.revision, note: noteOn(report, setting) };
    }),
    ...down.map((node) => ({ node, up: false, running: "unknown", healthy: null, revision: null, note: "" })),
  ];
  if (flags.json) return printJson({ ...settingJson(setting), nodes: rows });
  const cells = rows.map(({ node, up, running, healthy, revision, note }) => {
    return [node, running, up ? (healthy ? "healthy" : "unhealthy") : "down", String(revision ?? "-"), note];
  });
  print(`${describeSetting(setting)}\n\n${table([["NODE", "RUNS", "STATE", "REVISION", "NOTE"], ...cells])}`);
}
