import type { AccessEntry, Format } from "../access-entry.js";
import { nginxTime } from "../local-time.js";
import { bySecond, cut, hexOf, requestLine, word } from "./text.js";

const localTime = bySecond(nginxTime);

function quote(bytes: string): string {
  return `"${bytes.replace(/[^ !#-[\]-~]/g, (byte) => `\\x${hexOf(byte).toUpperCase()}`) || "-"}"`;
}

/** The line that nginx wrote in front of the 2012 router. */
export class NginxFormat implements Format {
  readonly headers = new Set(["referer", "user-agent"]);

  render(entry: AccessEntry, longest: number): string {
    const header = (name: string): string => quote(cut(entry.headers.get(name) ?? "", longest));
    const host = entry.host.toLowerCase().replace(/\.?(?::\d*)?$/, "");
    const request = entry.method && requestLine(entry, entry.target, longest);
    return (
      `${word(host, longest) || "-"} - [${localTime(entry.start + entry.end)}] ${quote(request)} ${entry.status} ` +
      `${entry.headBytesOut + entry.bytesOut} ${header("referer")} ${header("user-agent")} ${entry.address || "-"} ` +
      `response_time:${(entry.end / 1000).toFixed(3)} app_id:${word(entry.app, longest) || 0}\n`
    );
  }
}
