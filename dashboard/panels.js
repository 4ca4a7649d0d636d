// How the router itself stands: its workers, its bus, its cluster and its counters.
/** @import { Cluster, Counter, Summary, WorkerRow } from "../lib/observe/dashboard/protocol.js" */
import { h } from "./dom.js";
import { bytes, count, duration } from "./format.js";
import { badge, code, empty, facts, scroller, table } from "./parts.js";

/**
 * @param {WorkerRow[]} workers
 * @param {Summary} summary
 */
export function workerTable(workers, { workersWanted }) {
  const headings = [h("th", {}, "Process"), ...["Conns", "Memory", "Delay"].map((label) => h("th.number", {}, label))];
  const rows = workers.map(({ pid, state, connections, tunnels, memory, loopDelay }) =>
    h(
      "tr",
      { "data-key": String(pid) },
      h("td", {}, code(String(pid)), " ", badge(state === "serving" ? "good" : "bad", state)),
      h("td.number", { title: `${count(tunnels)} are tunnels` }, count(connections)),
      h("td.number", {}, bytes(memory)),
      h("td.number", {}, duration(loopDelay)),
    ),
  );
  const isShort = workers.length < workersWanted;
  return [table(headings, rows), isShort && h("footer.alarm", {}, `${workers.length} of ${workersWanted} are running`)];
}

/** @param {Summary} summary */
export function busPanel({ bus: { state, servers } }) {
  if (state === "none") return empty("Standalone", "With ", code("--nats"), ", apps register their own routes.");
  const isUp = state === "connected";
  return [
    facts([
      ["State", badge(isUp ? "good" : "bad", state)],
      ["Servers", servers.join(", ")],
    ]),
    !isUp && h("footer", {}, "Routes stay as they are until it is back."),
  ];
}

/** @param {Cluster} cluster */
export function clusterPanel(cluster) {
  switch (cluster.state) {
    case "no bus":
      return empty("No cluster", "Nodes find each other over the bus.");
    case "asking":
      return empty("Asking the nodes");
    case "unreachable":
      return empty("Unknown", "The nodes cannot be asked without the bus.");
    case "no agents":
      return empty("No agent answers", "Nodes that run ", code("router2g agent"), " show here.");
  }
  const rows = cluster.nodes.map(({ name, stack, state, note }) =>
    h(
      "tr",
      { "data-key": name },
      h("td.name", {}, name, note && h("p.where", {}, note)),
      h("td", {}, stack),
      h("td", {}, badge(state === "up" ? "good" : state === "switching" ? "warn" : "bad", state)),
    ),
  );
  const headings = ["Node", "Runs", "State"].map((label) => h("th", {}, label));
  const setting = h("footer", {}, `The cluster is set to ${cluster.stack} (revision ${cluster.revision})`);
  return [scroller("Nodes", table(headings, rows)), setting];
}

/** @param {Counter[]} counters */
export function counterList(counters) {
  return facts(counters.map(({ label, value, unit }) => [label, unit === "bytes" ? bytes(value) : count(value)]));
}
