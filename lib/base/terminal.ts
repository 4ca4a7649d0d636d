/** One Ctrl-C arrives twice under a parent that forwards signals, as npm does. */
export const REPEATED_SIGINT_MS = 200;

const LEVELS: Record<number, [label: string, colour: number]> = {
  20: ["DEBUG", 90],
  30: ["INFO ", 32],
  40: ["WARN ", 33],
  50: ["ERROR", 31],
};

/** Controls, line separators and the marks that reorder text. */
const UNSAFE = /[\p{Cc}\p{Bidi_Control}\u2028\u2029]/gu;

export function escapeControls(text: string): string {
  return text.replace(UNSAFE, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

export function escapeLines(text: string): string {
  return text.split("\n").map(escapeControls).join("\n");
}

/** Turns lines of pino's JSON into lines for a person. */
export function renderLines(lines: string, colour: boolean): string {
  return lines.replace(/[^\n]+/g, (line) => renderLine(line, colour));
}

function renderLine(line: string, colour: boolean): string {
  const paint = (code: number, text: string): string => (colour && text ? `\x1b[${code}m${text}\x1b[0m` : text);
  try {
    const { level, time, msg, ...fields } = JSON.parse(line) as Record<string, unknown>;
    const [label, code] = LEVELS[level as number];
    const clock = new Date(time as number).toTimeString().slice(0, 8);
    const [headline, rest] = msg === "request" || msg === "tunnel" ? summarise(msg, fields) : [String(msg), fields];
    const details = escapeControls(pairs(rest, "").join(" "));
    return `${paint(90, clock)} ${paint(code, label)} ${escapeControls(headline)} ${paint(90, details)}`.trimEnd();
  } catch {
    return escapeControls(line);
  }
}

function summarise(kind: string, fields: Record<string, unknown>): [string, object] {
  const { status, method, host, target, duration_ms: duration, ...rest } = fields as Record<string, string | null>;
  const request = `${status ?? "-"} ${method || "-"} ${`${host ?? ""}${target ?? ""}` || "-"} ${duration}ms`;
  return [kind === "tunnel" ? `${request} (tunnel)` : request, rest];
}

function pairs(fields: object, prefix: string): string[] {
  return Object.entries(fields).flatMap(([name, value]: [string, unknown]) => {
    if (value === null) return [];
    if (typeof value === "object" && !Array.isArray(value)) return pairs(value, `${prefix}${name}.`);
    return `${prefix}${name}=${typeof value === "string" && /^[^\s"=]+$/.test(value) ? value : JSON.stringify(value)}`;
  });
}
