import { formatAddress } from "../routing/changes.js";
import { clock } from "../transport/clock.js";
import { STALLED, type TunnelSummary } from "../transport/transport.js";
import type { Ending, RequestRecord } from "./request-record.js";

const FLUSH_AFTER_MS = 50;
const FLUSH_ABOVE = 32 * 1024;
/** Keeps a line within what a pipe takes whole. */
const LONGEST_TARGET = 2048;
const LONGEST_OTHER = 256;
const NEEDS_ESCAPING = /[^\x20\x21\x23-\x5b\x5d-\x7e]/;

/** A JSON string in ASCII. Bytes from the wire are read as UTF-8. */
function quote(bytes: string, longest = LONGEST_OTHER): string {
  if (bytes.length <= longest && !NEEDS_ESCAPING.test(bytes)) return `"${bytes}"`;
  // An escape takes six characters at most.
  const room = NEEDS_ESCAPING.test(bytes) ? Math.floor(longest / 6) : longest;
  const text = Buffer.from(bytes.slice(0, room), "latin1").toString() + (bytes.length > room ? "…" : "");
  return JSON.stringify(text).replace(
    /[^\x20-\x7e]/g,
    (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}

/** Writes a line for each request and tunnel, in the shape of pino's. By hand, since pino costs as much as a request. */
export class AccessLog {
  private lines = "";
  private readonly timer = setTimeout(() => this.flush(), FLUSH_AFTER_MS).unref();

  constructor(private readonly write: (lines: string) => void) {}

  recordRequest(record: RequestRecord, ending: Ending): void {
    const sizes = `"bytes_in":${record.bytesIn},"bytes_out":${record.bytesOut}`;
    this.append("request", `${describe(record)},${sizes}`, clock.now - record.startedAt, ending);
  }

  /** What a tunnel must keep for its line, which is written when it closes. */
  tunnelNote(record: RequestRecord): string {
    return describe(record);
  }

  recordTunnel(tunnel: TunnelSummary): void {
    const { endedBy, fault } = tunnel;
    // It opened while the log was off.
    if (tunnel.note === "") return;
    const sizes = `"bytes_in":${tunnel.bytesIn},"bytes_out":${tunnel.bytesOut}`;
    const frames = `"frames_in":${tunnel.framesIn},"frames_out":${tunnel.framesOut}`;
    const cause = fault === null ? "complete" : fault === STALLED ? `${endedBy}_not_reading` : `${endedBy}_reset`;
    const fields = `${tunnel.note},${sizes},${frames},"close_code":${tunnel.closeCode || null}`;
    this.append("tunnel", fields, tunnel.duration, { endedBy, phase: "tunnel", cause, detail: fault ?? "" });
  }

  flush(): void {
    if (this.lines !== "") this.write(this.lines);
    this.lines = "";
  }

  private append(kind: string, fields: string, duration: number, { endedBy, phase, cause, detail }: Ending): void {
    if (this.lines === "") this.timer.refresh();
    this.lines +=
      `{"level":30,"time":${clock.wall},"msg":"${kind}",${fields},"duration_ms":${Math.round(duration * 1000) / 1000},` +
      `"ended_by":"${endedBy}","phase":"${phase}","cause":"${cause}"${detail && `,"detail":${quote(detail)}`}}\n`;
    if (this.lines.length > FLUSH_ABOVE) this.flush();
  }
}

function describe({ client, request, requestId, attempts, status }: RequestRecord): string {
  return (
    `"client":"${formatAddress(client.address, client.port)}","method":${quote(request.method)},` +
    `"host":${quote(request.host)},"target":${quote(request.target, LONGEST_TARGET)},"protocol":"${request.protocol}",` +
    `"status":${status},"backend":${attempts && quote(attempts.endpoint.backend.address)},` +
    `"attempts":${attempts?.count ?? 0},"request_id":"${requestId}"`
  );
}
