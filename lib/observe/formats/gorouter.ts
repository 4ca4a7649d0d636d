import { formatAddress } from "../../routing/changes.js";
import { type AccessEntry, type Format, NEVER } from "../access-entry.js";
import { type ExtraField, extraHeaders, type LogSettings, measure, seconds } from "./extras.js";
import { goQuote, goTarget } from "./go-text.js";
import { bySecond, cut, requestLine, word } from "./text.js";

const MISSING = '"-"';
const ALWAYS_SHOWN = ["referer", "user-agent", "x-forwarded-for", "x-forwarded-proto"];

const utcSecond = bySecond((time) => time.toISOString().slice(0, 19));

export class GorouterFormat implements Format {
  readonly headers: ReadonlySet<string>;
  private readonly labels: ReturnType<typeof extraHeaders>;
  private readonly fields: ExtraField[];

  constructor(settings: LogSettings) {
    this.labels = extraHeaders(settings);
    this.headers = new Set([...ALWAYS_SHOWN, ...this.labels.map(({ name }) => name)]);
    this.fields = settings.log.fields;
  }

  render(entry: AccessEntry, longest: number): string {
    const quote = (bytes: string | undefined): string => (bytes ? goQuote(cut(bytes, longest)) : MISSING);
    const { headers, start, end, firstTry } = entry;
    const wasRead = entry.method !== "";
    const request = wasRead ? goQuote(requestLine(entry, goTarget(cut(entry.target, longest)), longest)) : '"- - -"';
    let line =
      `${wasRead ? word(entry.host, longest) : "-"} - [${utcSecond(start)}.${String(start % 1000).padStart(3, "0")}000000Z] ` +
      `${request} ${entry.status || MISSING} ${entry.bytesIn} ${entry.bytesOut} ` +
      `${quote(headers.get("referer"))} ${quote(headers.get("user-agent"))} ` +
      `"${entry.address ? formatAddress(entry.address, entry.port) : "-"}" ${quote(entry.backend)} ` +
      `x_forwarded_for:${quote(headers.get("x-forwarded-for"))} ` +
      `x_forwarded_proto:${quote(headers.get("x-forwarded-proto"))} vcap_request_id:"${entry.requestId}" ` +
      `response_time:${seconds(end)} gorouter_time:${seconds(firstTry === NEVER ? end : firstTry)} ` +
      `app_id:${quote(entry.app)} app_index:${quote(entry.instanceIndex)} instance_id:${quote(entry.instanceId)}`;
    for (const field of this.fields) {
      line += ` ${field}:${field === "local_address" ? quote(entry.localAddress) : (measure(field, entry) ?? MISSING)}`;
    }
    line += ` x_cf_routererror:${quote(entry.routerError)}`;
    for (const { name, label } of this.labels) line += ` ${label}:${quote(headers.get(name))}`;
    return `${line}\n`;
  }
}
