// Rules that more than one old format, or more than one key, has a use for.
import * as z from "zod";
import { cipherCalled } from "../ciphers.js";
import { duration } from "../kinds.js";
import { cipherNames } from "../tls-kinds.js";
import { nearest, quote } from "../wording.js";
import { isSet } from "./old-keys.js";
import type { KeyRule, Translation } from "./translation.js";

/** What stands for no time limit in a setting that must have one. */
export const LONGEST_WAIT = "24d";

export const EVERY_ADDRESS = ["0.0.0.0/0", "::/0"];

/** The rule of a key that another's rule reads. */
export const readElsewhere: KeyRule = () => {};

export function ignored(reason: string, ...keys: string[]): Record<string, KeyRule> {
  return Object.fromEntries(keys.map((key): [string, KeyRule] => [key, (old) => old.ignore(key, reason)]));
}

const LOG_LEVELS = new Map(
  Object.entries({ all: "debug", debug2: "debug", debug1: "debug", warning: "warn", fatal: "error", off: "error" }),
);

export const logLevel: KeyRule = (old, key) => {
  old.copy(key, "log_level", LOG_LEVELS.get(String(old.raw(key)).toLowerCase()));
};

export function isNegative(old: Translation, key: string): boolean {
  return /^-\d/.test(String(old.raw(key)));
}

/** Less than 0 reads as 0. */
export function millisecondsOf(old: Translation, key: string): number {
  return isNegative(old, key) ? 0 : old.read(key, duration(0));
}

/** For keys that keep somebody out in a way that router2g cannot. */
export function refused(complaint: string, ...keys: string[]): Record<string, KeyRule> {
  const rule: KeyRule = (old, key) => {
    if (isSet(old.raw(key))) old.refuse(key, complaint);
  };
  return Object.fromEntries(keys.map((key) => [key, rule]));
}

/** For a time limit where 0 means none. */
export function timeLimit(...settings: string[]): KeyRule {
  return (old, key) => {
    for (const setting of settings) old.copy(key, setting, millisecondsOf(old, key) === 0 ? LONGEST_WAIT : undefined);
  };
}

export function opposite(setting: string): KeyRule {
  return (old, key) => old.copy(key, setting, String(!old.isOn(key)));
}

export function whenOn(setting: string, value: string | string[]): KeyRule {
  return (old, key) => {
    if (old.isOn(key)) old.copy(key, setting, value);
  };
}

type Members<Shape extends z.ZodRawShape> = z.output<z.ZodObject<Shape>>[];

/** Reads a list whose members have keys of their own. An unknown one is a warning there too. */
export function sectionsReader<Shape extends z.ZodRawShape>(
  what: string,
  example: string,
  shape: (folder: string) => Shape,
): (old: Translation, key: string) => Members<Shape> {
  const mend = `Write it as a list of ${example}.`;
  const schema = (folder: string): z.ZodType<Members<Shape>> =>
    z.array(z.object(shape(folder), { error: `this is not ${what}\n${mend}` }), {
      error: `this is not a list\n${mend}`,
    });
  const known = Object.keys(shape(""));
  return (old, key) => {
    const members = old.read(key, { schema });
    for (const typed of new Set((old.raw(key) as object[]).flatMap((member) => Object.keys(member)))) {
      if (known.includes(typed)) continue;
      const near = nearest(typed, known);
      old.note(
        key,
        `has ${quote(typed)}, which is ignored: it is not a key of ${what}${near ? `; did you mean ${near}?` : ""}`,
      );
    }
    return members;
  };
}

/** A list that would be an error in a file of ours must not keep an old one from running. */
export const ciphers: KeyRule = (old, key) => {
  if (old.read(key, cipherNames).some(cipherCalled)) old.copy(key, "tls.ciphers");
  else old.ignore(key, "it names no suite that router2g has, so those of docs/tls.md are served");
};
