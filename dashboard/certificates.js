// The TLS port's certificates and the orders for more: those in trouble first, then those that end first.
/** @import { CertificateOverview, CertificateRow } from "../lib/observe/dashboard/protocol.js" */
/** @import { Tone } from "./parts.js" */
import { h } from "./dom.js";
import { age, count } from "./format.js";
import { badge, code, empty, scroller, table } from "./parts.js";

/** @type {Record<string, Tone | undefined>} */
const TONES = { valid: "good", failing: "bad", expired: "bad", held_back: "warn", not_yet_valid: "warn" };

/**
 * @param {CertificateOverview} overview
 * @param {number} now
 */
export function certificatePanel({ rows, certificates, orders }, now) {
  if (rows.length === 0) return empty("No certificates", "With ", code("--acme-email"), ", the router gets its own.");
  const headings = ["Names", "State"].map((label) => h("th", {}, label));
  const lines = rows.map((row) => certificateLine(row, now));
  const totals = `${count(certificates)} held, ${count(orders)} on order. `;
  return [
    scroller("Certificates", table(headings, lines)),
    h("footer", {}, totals, code("router2g certs"), " lists all."),
  ];
}

/**
 * @param {CertificateRow} row
 * @param {number} now
 */
function certificateLine({ names, nameCount, source, state, endsAt, error }, now) {
  const more = nameCount > names.length && ` and ${count(nameCount - names.length)} more`;
  const end =
    endsAt === null ? "none yet" : endsAt < now ? `ended ${age(now - endsAt)} ago` : `ends in ${age(endsAt - now)}`;
  return h(
    "tr",
    { "data-key": `${names[0]} ${endsAt}` },
    h("td.name", {}, names.join(", "), more, h("p.where", {}, `${source} · ${end}`), error && h("p.where", {}, error)),
    h("td", {}, badge(TONES[state] ?? "plain", state.replaceAll("_", " "))),
  );
}
