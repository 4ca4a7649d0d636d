// `/v1/routes` and `/v1/routes/{uri}`.
import * as z from "zod";
import { OperatorError, UsageError } from "../../../base/errors.js";
import { paced } from "../../../base/waiting.js";
import type { Target } from "../../../config/router-settings.js";
import { reachWarning } from "../../../registry/declared.js";
import type { CommandContext } from "../commands/command.js";
import { entryAfterPut, hasEntry, type RouteSources, shownEntry } from "./entries.js";
import { entryBody, shownEntrySchema } from "./entry-schema.js";
import { HttpError } from "./errors.js";
import type { Call, Operation, Outcome } from "./operation.js";

type Sources = RouteSources & { declared: { revision: string } | null };

function sourcesOf(uri: string, { settings, table }: CommandContext): Sources {
  return { uri, file: settings.routes.find((route) => route.uri === uri), declared: table.declared.get(uri) };
}

function etagOf({ file, declared }: Sources): string | undefined {
  return declared ? `"${declared.revision}"` : file && '"file"';
}

function assertMatch(sources: Sources, ifMatch: string | undefined): void {
  if (ifMatch === undefined) return;
  const etag = etagOf(sources);
  if (etag && ifMatch.split(",").some((one) => ["*", etag, etag.slice(1, -1)].includes(one.trim()))) return;
  throw new HttpError(
    412,
    `the route ${sources.uri} has changed since it was read\nNothing was changed. Read it again.`,
  );
}

/** Checks `If-Match` now, and has the command check it again as it makes its change. */
export function guard({ uri, context, ifMatch }: Call): void {
  const sources = sourcesOf(uri, context);
  assertMatch(sources, ifMatch);
  if (ifMatch !== undefined && ifMatch.trim() !== "*") context.caller.ifRevision = sources.declared?.revision;
}

function existing({ uri, context }: Call): Sources {
  const sources = sourcesOf(uri, context);
  if (hasEntry(sources)) return sources;
  throw new HttpError(404, `${uri} has no entry\nA route that apps only register has none until one is PUT.`);
}

function show(sources: Sources): Outcome {
  return { json: JSON.stringify(shownEntry(sources)), etag: etagOf(sources) };
}

function* listing({ settings, table }: CommandContext): Generator<string> {
  const files = new Map(settings.routes.map((route) => [route.uri, route]));
  let separator = "";
  yield "[";
  for (const uri of new Set([...files.keys(), ...table.declared.uris])) {
    const sources = { uri, file: files.get(uri), declared: table.declared.get(uri) };
    if (!hasEntry(sources)) continue;
    yield separator + JSON.stringify({ uri, ...entryOrError(sources) });
    separator = ",";
  }
  yield "]";
}

/** One entry whose files have gone must not cost the listing the others. */
function entryOrError(sources: Sources): object {
  try {
    return shownEntry(sources);
  } catch (error) {
    if (!(error instanceof OperatorError)) throw error;
    return { error: error.message };
  }
}

/** Refuses a forbidden target under its key. */
export async function admit(targets: Target[], { table }: CommandContext): Promise<void> {
  try {
    await Promise.all(targets.map((target) => table.admit(target, () => {})));
  } catch (error) {
    throw error instanceof UsageError ? new UsageError(`targets: ${error.message}`) : error;
  }
}

async function put({ uri, body, ifMatch, context, logChange }: Call): Promise<Outcome> {
  const { table, log } = context;
  const before = sourcesOf(uri, context);
  await admit(entryAfterPut(before, body).changes.targets, context);
  const { route, ...reach } = await table.declared.update(uri, (declared) => {
    const latest = { ...before, declared };
    assertMatch(latest, ifMatch);
    return { entry: entryAfterPut(latest, body).entry, state: declared?.state ?? {} };
  });
  logChange();
  const warning = reachWarning(reach);
  if (warning) log.warn({ route: uri }, warning);
  return show({ ...before, declared: route });
}

export const ROUTE_CALLS: Operation[] = [
  {
    id: "list-routes",
    method: "GET",
    path: "/v1/routes",
    summary: "List the entries of the router's file and of commands, each with its `uri`",
    result: z.array(shownEntrySchema.extend({ uri: z.string() })),
    isChange: false,
    run: ({ context }) => ({ json: paced(listing(context)) }),
  },
  {
    id: "get-route",
    method: "GET",
    path: "/v1/routes/{uri}",
    summary: "Read a route's entry",
    result: shownEntrySchema,
    isChange: false,
    run: (call) => show(existing(call)),
  },
  {
    id: "put-route",
    method: "PUT",
    path: "/v1/routes/{uri}",
    summary: "Declare a route, or replace its entry. What names a file, a socket or a module stays as it is",
    body: entryBody,
    result: shownEntrySchema,
    isChange: true,
    run: put,
  },
  {
    id: "delete-route",
    method: "DELETE",
    path: "/v1/routes/{uri}",
    summary: "Remove all that has been declared for a route",
    result: z.object({ route: z.string(), removed: z.array(z.string()), warning: z.string().optional() }),
    isChange: true,
    async run(call) {
      existing(call);
      guard(call);
      const json = await call.answer("route-remove", { uri: call.uri });
      call.logChange();
      return { json };
    },
  },
];
