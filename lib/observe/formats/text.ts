// What the two formats of plain text share.
import type { AccessEntry } from "../access-entry.js";

export function cut(bytes: string, longest: number): string {
  return bytes.length > longest ? `${bytes.slice(0, longest)}...` : bytes;
}

export function hexOf(byte: string): string {
  return byte.charCodeAt(0).toString(16).padStart(2, "0");
}

/** For a value that stands without quotes, and so must be one word. */
export function word(bytes: string, longest: number): string {
  return cut(bytes, longest).replace(/[^!#-[\]-~]/g, (byte) => `\\x${hexOf(byte).toUpperCase()}`);
}

export function requestLine({ method, protocol }: AccessEntry, target: string, longest: number): string {
  return `${cut(method, longest)} ${cut(target, longest)} ${protocol}`;
}

/** Remembers its last result, since the lines of one second mostly come together. */
export function bySecond(format: (time: Date) => string): (ms: number) => string {
  const latest = { second: NaN, text: "" };
  return (ms) => {
    const second = Math.floor(ms / 1000);
    if (second !== latest.second) Object.assign(latest, { second, text: format(new Date(second * 1000)) });
    return latest.text;
  };
}
