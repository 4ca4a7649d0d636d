import type { Kind } from "../kinds.js";

interface Details {
  /** Markdown. `--help` shows the first sentence. */
  help: string;
  /** Without dashes. One that starts with `no-` takes no value, and turns the setting off. */
  flag?: string;
  /** The least that applies a new value to a running router. A reload, unless this says otherwise. */
  appliedBy?: "reload" | "upgrade" | "restart";
  /** The default in words, where it depends on the machine or on other settings. */
  defaultText?: string;
}

type Default<T> = T | ((env: NodeJS.ProcessEnv) => T);

/** All that is said of one setting. Its place in a section's object is its place in `Settings`. */
export interface Setting<T = unknown> extends Details {
  /** As in a file, with a dot between a section and a key. It names the variable too. */
  key: string;
  kind: Kind<T>;
  default: Default<T>;
}

/** The type of the values of a tree of settings. */
export type Values<Tree> = { [K in keyof Tree]: Tree[K] extends Setting<infer T> ? T : Values<Tree[K]> };

/** Durations are in milliseconds, and sizes in bytes. A default of null is "not set". */
export function setting<T>(key: string, kind: Kind<T>, value: Default<NoInfer<T>>, details: Details): Setting<T>;
export function setting<T>(key: string, kind: Kind<T>, value: null, details: Details): Setting<T | null>;
export function setting(key: string, kind: Kind<unknown>, value: unknown, details: Details): Setting {
  return { key, kind, default: value, ...details };
}
