// `deploy` and `rollback`. The master does the work, and the command asks again if that master is replaced.
import { randomUUID } from "node:crypto";
import { UsageError } from "../base/errors.js";
import * as kinds from "../config/kinds.js";
import { type Flags, readValue } from "../config/layers.js";
import * as routeKinds from "../config/route-kinds.js";
import { type ControlClient, NoAnswer } from "../processes/ipc/control-client.js";
import type { DeployReport, RollbackRequest } from "../processes/ipc/deploy-messages.js";
import { optionalFlag } from "./flags.js";
import { print, printJson, tell, warn } from "./print.js";

const MAX_RESUMES = 5;

export async function deploy(flags: Flags, router: ControlClient): Promise<void> {
  const protocol = optionalFlag(flags, "protocol", routeKinds.protocol);
  const serverName = optionalFlag(flags, "server-name", kinds.host);
  const targets = (flags.targets as string[])
    .flatMap((text) => text.split(","))
    .map((text) => ({ ...readValue(routeKinds.target, text, "TARGET"), protocol, serverName }));
  if (serverName && !targets.every(({ tls }) => tls))
    throw new UsageError(`--server-name: ${routeKinds.NAME_WITHOUT_TLS}`);
  const healthPath = optionalFlag(flags, "health-path", kinds.requestPath);
  const percent = typeof flags.weight === "string" ? flags.weight.replace(/%$/, "") : flags.weight;
  const weight = optionalFlag({ weight: percent }, "weight", kinds.integer(1, 100));
  await run(flags, (request) => router.call("deploy", { ...request, targets, healthPath, weight }));
}

export function rollback(flags: Flags, router: ControlClient): Promise<void> {
  return run(flags, (request) => router.call("rollback", request));
}

async function run(flags: Flags, call: (request: RollbackRequest) => Promise<DeployReport>): Promise<void> {
  const uri = readValue(routeKinds.uri, flags.uri, "URI");
  const request = { uri, timeout: optionalFlag(flags, "timeout", kinds.duration(1)), id: randomUUID() };
  for (let resumes = 0; ; resumes++) {
    try {
      const report = await call({ ...request, isResumed: resumes > 0 });
      report.warnings.forEach(warn);
      return flags.json ? printJson(report) : print(describe(report));
    } catch (error) {
      if (!(error instanceof NoAnswer) || resumes === MAX_RESUMES) throw error;
      tell("the master has gone; going on with the next");
    }
  }
}

function describe({ route, targets, weight, retired, changed }: DeployReport): string {
  const to = targets.join(", ");
  if (weight < 100) return `Canary: ${weight}% of ${route} -> ${to}`;
  const stoppable = retired.length > 0 ? `\nDrained, and may be stopped: ${retired.join(", ")}` : "";
  return `${changed ? "Deployed" : "Already there:"} ${route} -> ${to}${stoppable}`;
}
