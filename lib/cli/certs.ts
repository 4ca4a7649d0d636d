// `certs`, and what `explain` says of a certificate.
import type { Flags } from "../config/layers.js";
import type { ExplainedCertificate, ListedCertificate } from "../processes/ipc/certificate-listing.js";
import type { ControlClient } from "../processes/ipc/control-client.js";
import { escapeControls } from "../base/terminal.js";
import { ago, fromNow } from "./describe.js";
import { print, printJson, table } from "./print.js";

const NAMES_SHOWN = 3;

export async function showCertificates(flags: Flags, router: ControlClient): Promise<void> {
  const listed = await router.call("certs", {});
  if (flags.json) printJson(listed);
  else print(certificateTable(listed));
}

export function certificateTable(listed: ListedCertificate[]): string {
  if (listed.length === 0) return "No certificates. Start the router with --acme-email, or with --tls-cert.";
  const rows = listed.map((entry) => [
    namesOf(entry) + (entry.is_default ? " (default)" : ""),
    entry.source,
    stateOf(entry),
    entry.not_after === null ? "-" : `${minuteOf(entry.not_after)} (${relative(entry.not_after)})`,
    entry.origin ?? "-",
  ]);
  const troubles = listed.flatMap((entry) =>
    entry.last_error === null ? [] : escapeControls(`${namesOf(entry)}: ${orderText(entry)}`),
  );
  const columns = table([["NAMES", "SOURCE", "STATE", "ENDS", "FROM"], ...rows]);
  return troubles.length === 0 ? columns : `${columns}\n\n${troubles.join("\n")}`;
}

/** Rows of `explain`'s summary. */
export function certificateRows({ fits, served, order }: ExplainedCertificate): string[][] {
  let text = "none fits and there is no default, so the handshake fails";
  if (served !== null) {
    const which = `${namesOf(served)}, from ${served.origin}; ${validityOf(served)}`;
    text = fits ? which : `none fits, so a client gets the default: ${which}`;
  }
  return [["Certificate", text], ...(order ? [["Order", `${namesOf(order)}: ${orderText(order)}`]] : [])];
}

function namesOf({ names }: ListedCertificate): string {
  const more = names.length - NAMES_SHOWN;
  return `${names.slice(0, NAMES_SHOWN).join(", ") || "(no name)"}${more > 0 ? ` and ${more} more` : ""}`;
}

function stateOf({ state }: ListedCertificate): string {
  return state.replaceAll("_", " ");
}

function validityOf({ state, not_before: start, not_after: end }: ListedCertificate): string {
  if (state === "not_yet_valid") return `it becomes valid ${relative(start ?? 0)}`;
  return `${state === "expired" ? "it expired" : "it ends"} ${relative(end ?? 0)}`;
}

function orderText(entry: ListedCertificate): string {
  const { attempts, next_attempt_at: next, last_error: error } = entry;
  const parts = [stateOf(entry)];
  if (attempts > 0) parts.push(`${attempts} failed ${attempts === 1 ? "attempt" : "attempts"}`);
  if (next !== null) parts.push(`next attempt ${fromNow(next)}`);
  return `${parts.join(", ")}${error === null ? "" : `. ${error}`}`;
}

function relative(time: number): string {
  return time < Date.now() ? ago(time) : fromNow(time);
}

function minuteOf(time: number): string {
  return `${new Date(time).toISOString().slice(0, 16)}Z`;
}
