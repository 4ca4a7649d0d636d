// Stackato's manuals do not give the syntax of its access list. So only what can be read in one way is accepted, and
// the rest is an error: a guess could let in those whom the list was there to keep out.
import { UsageError } from "../../base/errors.js";
import { quote } from "../wording.js";
import { EVERY_ADDRESS } from "./rules.js";
import type { Translation } from "./translation.js";

const RULES = "acl.rules";
const MEND = "Turn acl/enabled off, and set access.allow and access.deny in a second --config file.";

type AclRule = [verb: string, range: string];

export function translateAcl(old: Translation, key: string): void {
  if (!old.isOn(key)) return;
  const rules = old.has(RULES) ? parseRules(old.raw(RULES)) : [];
  if (rules === null) old.refuse(RULES, `a rule is not "allow RANGE" or "deny RANGE"\n${MEND}`);
  if (rules.length === 0) old.refuse(key, `the access list is on, but has no rules\n${MEND}`);

  const [lastVerb, lastRange] = rules[rules.length - 1];
  const rest = lastRange === "all" ? lastVerb : null;
  const named = rest ? rules.slice(0, -1) : rules;
  const isInOrder = named.every(([verb], index) => verb === "allow" || named[index - 1]?.[0] !== "allow");
  if (!isInOrder || named.some(([, range]) => range === "all")) {
    old.refuse(RULES, `the meaning depends on which of two rules that match comes first\n${MEND}`);
  }
  const ranges = (wanted: string): string[] => named.filter(([verb]) => verb === wanted).map(([, range]) => range);
  const allowed = ranges("allow");
  old.copy(RULES, "access.allow", rest === "allow" ? [] : allowed);
  old.copy(RULES, "access.deny", rest === "deny" && allowed.length === 0 ? EVERY_ADDRESS : ranges("deny"));
}

/** From `allow RANGE` and `deny RANGE`, in a list or in text; or from a section with an `allow` and a `deny` list. */
function parseRules(value: unknown): AclRule[] | null {
  const rules = linesOf(value).map((line) => /^(allow|deny)\s+(\S+)$/.exec(line.toLowerCase()));
  return rules.every((rule) => rule !== null) ? rules.map(([, verb, range]) => [verb, range]) : null;
}

function linesOf(value: unknown): string[] {
  if (Array.isArray(value)) return value.flatMap(linesOf);
  if (typeof value !== "object" || value === null) {
    return String(value)
      .split(/[,;\n]/)
      .map((line) => line.trim())
      .filter(Boolean);
  }
  const lines = Object.entries(value).flatMap(([verb, ranges]) => linesOf(ranges).map((range) => `${verb} ${range}`));
  // A section has no order.
  const rank = (line: string): number => (/ all$/i.test(line) ? 2 : Number(!/^deny/i.test(line)));
  return lines.sort((a, b) => rank(a) - rank(b));
}

/** A misspelt `enabled`, or a kind of rule that is not known, would leave the router open. */
export function refuseUnknownAclKeys(old: Translation): void {
  const stray = old.unknown.find(({ key }) => key.startsWith("acl."));
  if (!stray || (old.has("acl.enabled") && !old.isOn("acl.enabled"))) return;
  throw new UsageError(
    `${stray.file.name}:${stray.line}: ${quote(stray.typed)} is not a known key of the access list\n` +
      "Use enabled, rules or use_x_forwarded_for; or turn acl/enabled off.",
  );
}
