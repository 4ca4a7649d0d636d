import { delimiter } from "node:path";
import { userStateDir } from "../ipc/state-dir.js";
import { UsageError } from "../ipc/failure.js";
import { MASK } from "./addresses.js";
import { usableCores } from "./cores.js";
import { FIELDS } from "./fields.js";
import {
  FILE_VERSION,
  fileLayer,
  flagLayer,
  type Flags,
  type Layer,
  misspeltVariables,
  variableLayer,
} from "./layers.js";
import {
  DEFAULT_SETTINGS,
  DEFAULT_TLS,
  heartbeatInterval,
  type Settings,
  type StaticRoute,
} from "./router-settings.js";

type Tree = Record<string, unknown>;

export interface Loaded {
  settings: Settings;
  /** The file keys of the settings that were given, as opposed to left at their defaults. */
  given: Set<string>;
  warnings: string[];
}

/** Flags win over variables, variables over files, later files over earlier ones, and all of them over `defaults`. */
export function loadSettings(flags: Flags, env: NodeJS.ProcessEnv, defaults: Partial<Settings> = {}): Loaded {
  const warnings = misspeltVariables(env);
  const files = configFiles(flags, env).map((file) => fileLayer(file, warnings));
  const given = merge([...files, variableLayer(env), flagLayer(flags)]);
  const settings = assemble(given, defaults, env);
  checkPairs(given);
  checkPorts(settings);
  return { settings, given: new Set(given.keys()), warnings: [...warnings, ...doubts(settings, given)] };
}

/** A few settings for a command other than `start`, without defaults. Other flags and variables are not read. */
export function givenSettings<K extends keyof Settings>(
  flags: Flags,
  env: NodeJS.ProcessEnv,
  ...names: K[]
): Partial<Pick<Settings, K>> {
  const fields = FIELDS.filter(({ path }) => names.includes(path[0] as K));
  const given = merge([
    ...configFiles(flags, env).map((file) => fileLayer(file)),
    variableLayer(env, fields),
    flagLayer(flags, fields),
  ]);
  const settings: Tree = {};
  for (const { key, path } of fields) put(settings, path, given.get(key)?.value);
  return settings as Partial<Pick<Settings, K>>;
}

/** The settings as a file would hold them, with secrets masked. */
export function describeSettings(settings: Settings): Tree {
  const described: Tree = { router2g: FILE_VERSION };
  for (const { key, path, kind } of FIELDS) {
    const value = path.reduce<unknown>((tree, step) => (tree as Tree | null)?.[step], settings) ?? null;
    put(described, key.split("."), value === null ? null : kind.show(value));
  }
  if (!settings.tls) described.tls = null;
  return described;
}

function configFiles(flags: Flags, env: NodeJS.ProcessEnv): string[] {
  if (flags.config !== undefined) return [flags.config].flat().map(String);
  return (env.ROUTER2G_CONFIG ?? "").split(delimiter).filter(Boolean);
}

/** A later value replaces an earlier one whole, but routes add up: a later one replaces only that of its own URI. */
function merge(layers: Layer[]): Layer {
  const merged: Layer = new Map(layers.flatMap((layer) => [...layer]));
  const last = merged.get("routes");
  const routes = layers.flatMap((layer) => (layer.get("routes")?.value ?? []) as StaticRoute[]);
  if (last) merged.set("routes", { ...last, value: [...new Map(routes.map((route) => [route.uri, route])).values()] });
  return merged;
}

function assemble(given: Layer, defaults: Partial<Settings>, env: NodeJS.ProcessEnv): Settings {
  const cert = given.get("tls.cert")?.value as string;
  const settings: Settings = structuredClone({
    ...DEFAULT_SETTINGS,
    workers: usableCores(),
    stateDir: userStateDir(env),
    warmup: 0,
    tls: { ...DEFAULT_TLS, cert, key: cert },
    ...defaults,
  });
  for (const { key, path } of FIELDS) {
    if (given.has(key)) put(settings as unknown as Tree, path, given.get(key)?.value);
  }
  if (!given.has("tls.cert")) settings.tls = null;
  if (!given.has("warmup") && settings.nats.length > 0) settings.warmup = heartbeatInterval(settings.routeTtl);
  return settings;
}

function put(tree: Tree, [step, ...rest]: string[], value: unknown): void {
  if (rest.length === 0) tree[step] = value;
  else put((tree[step] ??= {}) as Tree, rest, value);
}

function checkPairs(given: Layer): void {
  const needs = (key: string, other: string, complaint: string): void => {
    const one = given.get(key);
    if (one && !given.has(other)) throw new UsageError(`${one.origin}: ${complaint}`);
  };
  needs("tls.key", "tls.cert", "there is a key but no certificate\nSet --tls-cert (tls.cert) too.");
  needs("status.password", "status.user", "there is a password but no user\nSet --status-user (status.user) too.");
  needs(
    "status.user",
    "status.password",
    "there is a user but no password\nSet --status-password (status.password, in quotes) too.",
  );
}

function checkPorts({ bind, port, tls, status }: Settings): void {
  const listeners = [
    { name: "--port (port)", bind, port },
    ...(tls ? [{ name: "--tls-port (tls.port)", bind, port: tls.port }] : []),
    { name: "--status-port (status.port)", bind: status.bind, port: status.port },
  ];
  const covers = (a: string | null, b: string | null): boolean =>
    a === b || a === null || a === "::" || (a === "0.0.0.0" && !b?.includes(":"));
  for (const [index, one] of listeners.entries()) {
    const twin = listeners
      .slice(index + 1)
      .find((other) => other.port === one.port && (covers(one.bind, other.bind) || covers(other.bind, one.bind)));
    if (twin && one.port !== 0) {
      throw new UsageError(`${one.name} and ${twin.name} are both ${one.port}\nGive each a port of its own.`);
    }
  }
}

function doubts(settings: Settings, given: Layer): string[] {
  const warnings: string[] = [];
  const warn = (key: string, text: string): void => void warnings.push(`${given.get(key)?.origin}: ${text}`);
  const masked = `${MASK} is what config check prints in place of a secret; put the secret back`;
  if (given.has("tls.port") && !settings.tls) warn("tls.port", "TLS stays off until --tls-cert (tls.cert) is set");
  if (settings.status.password === MASK) warn("status.password", masked);
  if (settings.nats.some((url) => url.includes(`${MASK}@`))) warn("nats", masked);
  return warnings;
}
