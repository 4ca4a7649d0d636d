import { hostname } from "node:os";
import { UsageError } from "../base/errors.js";
import * as kinds from "../config/kinds.js";
import { type Flags, readValue } from "../config/layers.js";
import { configFiles, loadSettings } from "../config/load.js";
import { refusePipe } from "../config/text-file.js";
import { quote } from "../config/wording.js";
import { optionalFlag } from "./flags.js";
import { lastOf, START_OPTIONS } from "./parser.js";
import { tell, warn } from "./print.js";

export async function agent(flags: Flags): Promise<void> {
  const command = (name: string): string => {
    const text = lastOf(flags, name);
    if (text?.trim()) return text;
    throw new UsageError(`--${name} is missing\nGive a shell command that does it and returns.`);
  };
  const duration = (name: string, usual: string): number =>
    readValue(kinds.duration(1), lastOf(flags, name) ?? usual, `--${name}`);
  const commands = {
    start: command("legacy-start"),
    stop: command("legacy-stop"),
    prepare: lastOf(flags, "legacy-prepare"),
  };
  const legacyTimeout = duration("legacy-timeout", "60s");
  const healthTimeout = duration("health-timeout", "30s");

  // router2g reads the files again each time that it starts.
  configFiles(flags, process.env).forEach(refusePipe);
  const { settings, notices, warnings } = loadSettings(flags, process.env);
  notices.forEach(tell);
  warnings.forEach(warn);
  if (settings.nats.length === 0)
    throw new UsageError("the agent has no bus\nGive --nats, or a --config that names it.");
  const port = settings.http ? settings.port : settings.tls?.port;
  if (!port)
    throw new UsageError("the agent needs a fixed port\nGive the one that the legacy stack serves, with --port.");

  const node = lastOf(flags, "node") ?? `${hostname()}:${port}`;
  const { nodeName } = await import("../registry/cluster/messages.js");
  if (!nodeName.safeParse(node).success) {
    throw new UsageError(`--node: ${quote(node)} is not a name\nGive up to 255 ASCII characters, with no space.`);
  }
  const { legacyPorts } = await import("../cluster/legacy-ports.js");
  const ports = legacyPorts(flags, process.env, settings, optionalFlag(flags, "legacy-start-delay", kinds.duration(0)));
  const program = {
    entry: new URL("agent-keeper-process.js", import.meta.url),
    argv: [process.argv[1], ...startArguments(flags)],
  };
  const { runAgent } = await import("../cluster/run-agent.js");
  await runAgent({ node, settings, program, commands, legacyPorts: ports, legacyTimeout, healthTimeout });
}

function startArguments(flags: Flags): string[] {
  const spell = (name: string): string[] => [flags[name] ?? []].flat().map((value) => `--${name}=${value as string}`);
  return ["start", ...Object.keys(START_OPTIONS).flatMap(spell)];
}
