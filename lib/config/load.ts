import { delimiter } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { userStateDir } from "../ipc/state-dir.js";
import { checkSettings } from "./checks.js";
import { usableCores } from "./cores.js";
import { type Field, FIELDS } from "./fields.js";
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
  emptyFiles: string[];
  warnings: string[];
}

/** Flags win over variables, variables over files, later files over earlier ones, and all of them over `defaults`. */
export function loadSettings(flags: Flags, env: NodeJS.ProcessEnv, defaults: Partial<Settings> = {}): Loaded {
  const emptyFiles: string[] = [];
  const files = configFiles(flags, env).map((file) => fileLayer(file, (name) => emptyFiles.push(name)));
  const given = merge([...files, variableLayer(env), flagLayer(flags)]);
  const settings = assemble(given, defaults, env);
  const warnings = [
    ...misspeltVariables(env),
    ...emptyFiles.map((name) => `${name} is empty, and so sets nothing`),
    ...checkSettings(settings, given),
  ];
  return { settings, given: new Set(given.keys()), emptyFiles, warnings };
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
  for (const field of FIELDS) {
    const value = valueOf(settings, field);
    put(described, field.key.split("."), value === null ? null : field.kind.show(value));
  }
  if (!settings.tls && isDeepStrictEqual(settings.https, DEFAULT_SETTINGS.https)) described.tls = null;
  return described;
}

export function valueOf(settings: Settings, { path }: Field): unknown {
  return path.reduce<unknown>((tree, step) => (tree as Tree | null)?.[step], settings) ?? null;
}

export function setValue(settings: Settings, { path }: Field, value: unknown): void {
  put(settings as unknown as Tree, path, value);
}

export function configFiles(flags: Flags, env: NodeJS.ProcessEnv): string[] {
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
  const settings: Settings = structuredClone({
    ...DEFAULT_SETTINGS,
    workers: usableCores(),
    stateDir: userStateDir(env),
    warmup: 0,
    tls: DEFAULT_TLS,
    ...defaults,
  });
  for (const field of FIELDS) if (given.has(field.key)) setValue(settings, field, given.get(field.key)?.value);
  const { tls, backendTls } = settings;
  if (tls && (tls.cert || tls.directory || tls.certificates.length > 0)) tls.key ??= tls.cert;
  else settings.tls = null;
  backendTls.key ??= backendTls.cert;
  if (!given.has("warmup") && settings.nats.length > 0) settings.warmup = heartbeatInterval(settings.routeTtl);
  return settings;
}

function put(tree: Tree, [step, ...rest]: string[], value: unknown): void {
  if (rest.length === 0) tree[step] = value;
  else put((tree[step] ??= {}) as Tree, rest, value);
}
