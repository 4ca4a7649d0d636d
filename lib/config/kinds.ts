import { homedir } from "node:os";
import { resolve } from "node:path";
import * as z from "zod";
import type { Rate } from "../routing/changes.js";
import { MASK, maskUrl, parseHost, parseIp, parseNatsUrl, parseRange } from "./addresses.js";
import * as forms from "./api-forms.js";
import { usableCores } from "./cores.js";
import { formatDuration, formatRate, formatSize, parseDuration, parseNumber, parseRate, parseSize } from "./units.js";
import { nearest, oneOf, quote } from "./wording.js";
import type { AccessLogTarget } from "./values.js";

/** One sort of value: how it is read from text, whether a flag's, a variable's or a file's, and how it is printed. */
export interface Kind<T> {
  /** `folder` is what a relative path is relative to. Each issue's message is a cause, a newline, and a mend. */
  schema(folder: string): z.ZodType<T>;
  /** A value for JSON that reads back the same, unless it is a secret. Those of a route's entry heed `masks: false`. */
  show(value: T, masks?: boolean): unknown;
  isList?: boolean;
  /** Only a file can hold one. */
  isSection?: boolean;
}

/** The longest that a timer of Node's can wait is just under 25 days. */
const LONGEST_DURATION = 24 * 86_400_000;
const LARGEST_SIZE = 16 * 1024 * 1024;
const MOST_WORKERS = 1024;

interface ScalarRule<T> {
  /** Ends the sentence `"x" is not …`. */
  what: string;
  mend: string;
  /** Returns null for text that is not such a value. */
  parse: (text: string, folder: string) => T | null;
  show?: (value: T, masks?: boolean) => unknown;
  /** Kept exactly as typed, blanks included. */
  verbatim?: boolean;
  /** Never repeated in an error. */
  secret?: boolean;
  /** The JSON Schema of its usual spellings, if that is narrower than any text. */
  json?: object;
  /** The spellings that the API takes, if `json` allows any that do not parse. */
  api?: object;
}

export function scalar<T>(rule: ScalarRule<T>): Kind<T> {
  const { what, mend, parse, show = (value) => value, verbatim, secret, json, api } = rule;
  const notText = ({ input }: { input?: unknown }): string =>
    `${input === undefined || input === null ? "there is no value" : "a list or section is given"} where ${what} belongs\n${mend}`;
  return {
    show,
    schema: (folder) =>
      z
        .string({ error: notText })
        .meta({ json, api })
        .transform((text, context) => {
          const value = text.includes("\0") ? null : parse(verbatim ? text : text.trim(), folder);
          if (value !== null) return value;
          const subject = secret || text.includes("@") ? "the value" : quote(text);
          context.issues.push({ code: "custom", input: text, message: `${subject} is not ${what}\n${mend}` });
          return z.NEVER;
        }),
  };
}

function integerJson(minimum: number, maximum: number, ...others: object[]): object {
  return { anyOf: [{ type: "integer", minimum, maximum }, { type: "string", pattern: "^[0-9]+$" }, ...others] };
}

const QUANTITY_JSON = { type: ["string", "number"], minimum: 0 };
const DURATION_JSON = { ...QUANTITY_JSON, pattern: "^([0-9._]+ *([mshdMSHD][a-zA-Z]* *|$))+$" };

function within(value: number | null, least: number, most: number): number | null {
  return value !== null && Number.isInteger(value) && value >= least && value <= most ? value : null;
}

/** A lone value counts as a list of one, and text may hold several with commas or blanks between them. */
export function listOf<T>(member: Kind<T>): Kind<T[]> {
  const split = (value: unknown): unknown[] =>
    typeof value === "string" ? value.split(separatorFor(value)).filter(Boolean) : [value];
  return {
    isList: true,
    schema: (folder) => z.preprocess((value) => [value].flat().flatMap(split), z.array(member.schema(folder))),
    show: (values) => values.map((value) => member.show(value)),
  };
}

/** `none` or `off` is the empty list, which a flag or a variable has no other way to give. */
export function orNone<T>(list: Kind<T[]>): Kind<T[]> {
  const isNone = (value: unknown): boolean => typeof value === "string" && /^(?:none|off|false|no)$/i.test(value);
  return {
    ...list,
    schema: (folder) => z.preprocess((value) => ([value].flat().every(isNone) ? [] : value), list.schema(folder)),
  };
}

/** A password in a URL may hold a comma, so there only a comma before another URL separates. */
function separatorFor(text: string): RegExp {
  return text.includes("@") ? /,?\s+|,(?=[a-z]+:\/\/|[^@]*$)/i : /[\s,]+/;
}

/** A member of a list that has keys of its own. `what` names one, and `mend` says how it is written. */
export function section<Shape extends z.ZodRawShape>(
  shape: Shape,
  what: string,
  mend: string,
): z.ZodObject<Shape, z.core.$strict> {
  const keys = Object.keys(shape);
  return z.strictObject(shape, {
    error: (issue) => {
      if (issue.code !== "unrecognized_keys") return `this is not ${what}\n${mend}`;
      const near = nearest(issue.keys[0], keys);
      return `${quote(issue.keys[0])} is not a key of ${what}\n${near ? `Did you mean ${near}?` : `Use ${oneOf(keys)}.`}`;
    },
  });
}

export function integer(least: number, most: number): Kind<number> {
  return scalar({
    what: "a whole number in range",
    mend: `Give one from ${least} to ${most}.`,
    parse: (text) => within(parseNumber(text), least, most),
    json: integerJson(least, most),
    api: forms.integerForm(least, most),
  });
}

export function duration(least: number): Kind<number> {
  return scalar({
    what: "a duration in range",
    mend: `Give one from ${formatDuration(least)} to 24d, such as 250ms, 30s, 2m or 1h.`,
    parse: (text) => within(parseDuration(text), least, LONGEST_DURATION),
    show: formatDuration,
    json: DURATION_JSON,
    api: forms.durationForm(least),
  });
}

export function size(least: number, most = LARGEST_SIZE): Kind<number> {
  return scalar({
    what: "a size in range",
    mend: `Give one from ${formatSize(least)} to ${formatSize(most)}, in bytes or as in 64KiB.`,
    parse: (text) => within(parseSize(text), least, most),
    show: formatSize,
    api: forms.sizeForm(least, most),
    json: { ...QUANTITY_JSON, pattern: "^[0-9._]+ *([kmgKMG][iI]?)?[bB]?$" },
  });
}

export const rate = scalar<Rate>({
  what: "a rate",
  mend: "Give requests a second, up to 10000000; or in another period of up to 24h, as in 5/m or 100/10s; or 0 for no limit.",
  parse: parseRate,
  show: formatRate,
  api: forms.RATE_FORM,
  json: integerJson(0, 10_000_000, { type: "string", pattern: "^([0-9_]+ */ *[0-9.]* *[a-zA-Z]+|off)$" }),
});

export function choice<const T extends string>(...choices: T[]): Kind<T> {
  const bare = (name: string): string => name.toLowerCase().replaceAll("_", "-");
  return scalar({
    what: "one of the choices",
    mend: `Give ${oneOf(choices)}.`,
    parse: (text) => choices.find((name) => bare(name) === bare(text)) ?? null,
    json: { enum: choices.flatMap((name) => (Number(name) ? [name, Number(name)] : name)) },
  });
}

export const port = scalar({
  what: "a port",
  mend: "Give a number from 1 to 65535, or 0 for any free port.",
  parse: (text) => within(parseNumber(text), 0, 65_535),
  json: integerJson(0, 65_535),
});

export const appPort = scalar({
  what: "a port",
  mend: "Give the one that the app listens on, from 1 to 65535.",
  parse: (text) => within(parseNumber(text), 1, 65_535),
});

export const workers = scalar({
  what: "a number of workers",
  mend: `Give one from 1 to ${MOST_WORKERS}, or auto for one a core.`,
  parse: (text) => (text.toLowerCase() === "auto" ? usableCores() : within(parseNumber(text), 1, MOST_WORKERS)),
  json: integerJson(1, MOST_WORKERS, { const: "auto" }),
});

export const onOrOff = scalar({
  what: "true or false",
  mend: "Give true, yes or on; or false, no or off.",
  parse: (text) => (/^(?:true|yes|y|on|1)$/i.test(text) ? true : /^(?:false|no|n|off|0)$/i.test(text) ? false : null),
  json: { enum: [true, false, "yes", "no", "on", "off"] },
});

export const address = scalar({
  what: "an IP address",
  mend: "Give one of this machine's, such as 127.0.0.1 or ::1, without a port; 0.0.0.0 is all of IPv4.",
  parse: (text) => (text.toLowerCase() === "localhost" ? "127.0.0.1" : parseIp(text)),
});

export const host = scalar({
  what: "a host",
  mend: "Give an IP address or a name, without a port.",
  parse: parseHost,
  api: forms.HOST_FORM,
});

export function parsePath(text: string, folder: string): string | null {
  return text === "" ? null : resolve(folder, text.replace(/^~(?=\/|$)/, homedir));
}

export const path = scalar({ what: "a path", mend: "Give one path.", parse: parsePath });

export const group = scalar({
  what: "a group",
  mend: "Give the name or number of a group on this machine.",
  parse: (text) => (/^[\p{L}\d_][^\p{Cc}:]*$/u.test(text) ? text : null),
});

export const user = scalar({
  what: "a user name",
  mend: "Give one without a colon.",
  parse: (text) => (/^[^\p{Cc}:]+$/u.test(text) ? text : null),
});

export const password = scalar({
  what: "a password",
  mend: "Give one line of text, in quotes if it has punctuation.",
  parse: (text) => (/^[^\n]+\n*$/.test(text) ? text.replace(/\n+$/, "") : null),
  show: () => MASK,
  verbatim: true,
  secret: true,
});

/** Whoever reads the bus can try guesses at it offline. */
export const longSecret = scalar({
  what: "a secret of 32 characters or more, on one line",
  mend: "Make one with `openssl rand -hex 32`.",
  parse: (text) => (/^[^\n]{32,}\n*$/.test(text) ? text.replace(/\n+$/, "") : null),
  show: () => MASK,
  verbatim: true,
  secret: true,
});

export const accessLog = scalar<AccessLogTarget>({
  what: "a place for the access log",
  mend: "Give a file, stdout or off.",
  parse: (text, folder) => {
    if (/^(?:off|false|no|none)$/i.test(text)) return { to: "off" };
    if (/^(?:stdout|\/dev\/stdout|-|on|true|yes)$/i.test(text)) return { to: "stdout" };
    const file = parsePath(text, folder);
    return file === null ? null : { to: "file", file };
  },
  show: (target) => (target.to === "file" ? target.file : target.to),
});

export const ranges = listOf(
  scalar({
    what: "an address or a range",
    mend: "Write it as 10.0.0.7, 10.0.0.0/8 or fd00::/8.",
    parse: parseRange,
    api: forms.RANGE_FORM,
  }),
);

export const natsUrls = listOf(
  scalar({
    what: "a NATS URL",
    mend: "Write it as nats://HOST:4222 or nats://USER:PASSWORD@HOST:4222, with the password percent-encoded.",
    parse: parseNatsUrl,
    show: maskUrl,
    secret: true,
  }),
);

export const balancing = choice("round-robin", "least-connection");

export const durationOrNever = scalar<number | "never">({
  what: "a duration in range",
  mend: "Give one up to 24d, such as 250ms, 30s, 2m or 1h; or never.",
  parse: (text) => (/^never$/i.test(text) ? "never" : within(parseDuration(text), 0, LONGEST_DURATION)),
  show: (value) => (value === "never" ? value : formatDuration(value)),
  json: { anyOf: [DURATION_JSON, { const: "never" }] },
});

export const requestPath = scalar({
  what: "a request's path",
  mend: "Give one that starts with / and has no blank, such as /health.",
  api: forms.PATH_FORM,
  parse: (text) => (/^\/[\x21-\x7e]*$/.test(text) ? text : null),
});
