import { once } from "node:events";
import { setTimeout as delay } from "node:timers/promises";
import { UsageError } from "../base/errors.js";
import * as kinds from "../config/kinds.js";
import { type Flags, readValue } from "../config/layers.js";
import * as routeKinds from "../config/route-kinds.js";
import { type ControlClient, NotRunning } from "../processes/ipc/control-client.js";
import type { RequestEvent, RequestFilter } from "../observe/request-event.js";
import { ago, describeCause, EVENT_HEADING, eventLine } from "./describe.js";
import { optionalFlag } from "./flags.js";
import { lastOf } from "./parser.js";
import { print, table, tell } from "./print.js";

const MAX_GROUPS_SHOWN = 10;
const RECONNECT_MS = 100;

/** Prints events: a line of JSON each, or columns under one heading. */
type Show = (events: RequestEvent[]) => void;

export async function tail(flags: Flags, router: ControlClient): Promise<void> {
  const typedUri = (flags.uri as string | undefined)?.replace(/^(?:http|ws)s?:\/\//i, "");
  const uri = typedUri === undefined ? undefined : readValue(routeKinds.uri, typedUri, "URI");
  const requestId = lastOf(flags, "request-id")?.trim().toLowerCase();
  if (requestId === "") throw new UsageError("--request-id is empty\nGive the id that the log or the response has.");
  const period = optionalFlag(flags, "since", kinds.duration(1));
  const since = period !== undefined ? Date.now() - period : requestId !== undefined ? 0 : undefined;
  const filter = { uri, requestId, errors: Boolean(flags.errors) || since !== undefined };
  const show = flags.json ? showJson : showColumns();
  if (since === undefined || flags.follow) return follow(router, filter, since, show);

  const failures = (await router.call("failures", { filter: { ...filter, since } })).reverse();
  show(failures);
  if (failures.length === 0)
    tell("the history holds no such failure; it keeps only the latest since the master started");
  else if (!flags.json && requestId === undefined) print(`\n${summary(failures)}`);
}

async function follow(
  router: ControlClient,
  filter: RequestFilter,
  since: number | undefined,
  show: Show,
): Promise<void> {
  // Interrupting a tail is the normal way to end it.
  for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => process.exit(0));
  let starts = 0;
  const what = `${filter.errors ? "failures" : "requests"}${filter.uri ? ` of ${filter.uri}` : ""}`;
  for (; ; await delay(RECONNECT_MS)) {
    try {
      let isFirst = true;
      for await (const { events, left_out: leftOut } of router.tail({
        filter,
        since: starts === 0 ? since : undefined,
      })) {
        show(events);
        if (isFirst)
          tell(starts++ === 0 ? `showing ${what} as they end` : "a new master took over; some may be missing");
        if (leftOut > 0) tell(`${leftOut} left out: they came too fast to show`);
        isFirst = false;
        if (process.stdout.writableNeedDrain) await once(process.stdout, "drain");
      }
    } catch (error) {
      if (starts === 0 || !(error instanceof NotRunning)) throw error;
      return tell("the router has stopped");
    }
  }
}

function showJson(events: RequestEvent[]): void {
  if (events.length > 0) print(events.map((event) => JSON.stringify(event)).join("\n"));
}

function showColumns(): Show {
  const heading = [EVENT_HEADING];
  const linesOf = (event: RequestEvent): string[] =>
    event.left_out ? [eventLine(event), `          and ${event.left_out} more, too fast to keep`] : [eventLine(event)];
  return (events) => {
    if (events.length > 0) print([...heading.splice(0), ...events.flatMap(linesOf)].join("\n"));
  };
}

/** Which app fails and why, the most frequent first. `failures` has the oldest first. */
function summary(failures: RequestEvent[]): string {
  const groups = new Map<string, { count: number; cells: string[] }>();
  for (const event of failures) {
    const cells = [event.route ?? "-", event.endpoint ?? "-", describeCause(event)];
    const count = (groups.get(cells.join(" "))?.count ?? 0) + 1 + (event.left_out ?? 0);
    groups.set(cells.join(" "), { count, cells: [...cells, ago(event.time)] });
  }
  const rows = [...groups.values()]
    .sort((one, other) => other.count - one.count)
    .map(({ count, cells }) => [String(count), ...cells]);
  const more = rows.splice(MAX_GROUPS_SHOWN).length;
  return table([["COUNT", "ROUTE", "ENDPOINT", "CAUSE", "LATEST"], ...rows]) + (more > 0 ? `\nand ${more} rarer` : "");
}
