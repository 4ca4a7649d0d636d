import { askEveryNode } from "#lib/registry/cluster/survey";
import { ControlClient } from "#lib/processes/ipc/control-client";
import { spawnCommand, startApp, startBus } from "../../testkit/index.js";
import { Node, publishApp } from "../../testkit/legacy-stack.js";
import { callCommand } from "../../testkit/command.js";

export const APPEND = ["--append", "alternative_processes", "router2g"];
export const REMOVE = ["--remove", "alternative_processes", "router2g"];
/** A connection that comes while the port changes hands gets no answer, and so no wrong one. */
const GAP = ["ECONNREFUSED", "ECONNRESET", "EPIPE"];
export const answers = (runs) => runs.filter((run) => !GAP.includes(run)).filter((run, at, all) => run !== all[at - 1]);

export async function startPlatform(t, names) {
  const [bus, app] = await Promise.all([startBus(t), startApp(t)]);
  await publishApp(bus, "app.test", app);
  const nodes = await Promise.all(names.map((name) => Node.start(t, bus, name)));
  const spawn = (...args) => {
    const command = spawnCommand(["config", "cluster", "--nats", bus.url, ...args]);
    t.teardown(() => command.close());
    return command;
  };
  const cluster = (...args) => callCommand(["config", "cluster", "--nats", bus.url, ...args]);
  const survey = async () => askEveryNode(await bus.connect());
  return { bus, app, nodes, spawn, cluster, survey };
}

export const routerOf = (node) => new ControlClient(node.stateDir).call("status", {});
export const visitAll = (nodes) => Promise.all(nodes.map((node) => node.visit()));
