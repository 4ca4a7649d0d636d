import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { ROOT } from "../../scripts/project.js";
import { temporaryDirectory } from "../../testkit/files.js";
import { CARGO, NoAnswer, NPM } from "./auditors.js";

const PARTS = {
  packages: { auditor: NPM, lockFiles: ["package-lock.json", "bench/package-lock.json"] },
  crates: { auditor: CARGO, lockFiles: ["native/Cargo.lock", "bench/traffic/Cargo.lock"] },
};

/**
 * A mirror that has no advisories may answer that all is well.
 * @param {import("./auditors.js").Auditor} auditor
 */
async function checkSource({ audit, control }) {
  if (!control) return;
  const lockFile = join(temporaryDirectory(), control.file);
  writeFileSync(lockFile, control.text);
  if ((await audit(lockFile)).length === 0) throw new NoAnswer(`its source knows no advisory for ${control.subject}`);
}

/**
 * @param {keyof PARTS} part
 * @returns {Promise<{lockFile: string, command: string, findings?: import("./auditors.js").Finding[], obstacle?: string}[]>}
 */
async function auditPart(part) {
  const { auditor, lockFiles } = PARTS[part];
  const trusted = checkSource(auditor);
  const results = [];
  for (const lockFile of lockFiles) {
    const subject = { lockFile, command: auditor.command };
    try {
      await trusted;
      results.push({ ...subject, findings: await auditor.audit(join(ROOT, lockFile)) });
    } catch (error) {
      if (!(error instanceof NoAnswer)) throw error;
      // A registry's address may hold credentials.
      results.push({ ...subject, obstacle: error.message.replace(/\bhttps?:\/\/\S+/g, "(its source)") });
    }
  }
  return results;
}

/** @type {import("../checks.js").Check} */
export const check = {
  parts: Object.keys(PARTS),
  async run({ only = Object.keys(PARTS) }) {
    const results = [];
    for (const part of only) results.push(...(await auditPart(part)));
    const rows = results.map(({ lockFile, command, findings }) => [
      lockFile,
      command,
      `${findings?.length ?? "not run"}`,
    ]);
    const errors = results.flatMap(
      ({ lockFile, command, findings, obstacle }) =>
        findings?.map(({ name, advisory }) => `${lockFile}: ${name}: ${advisory}`) ??
        `${lockFile} was not audited, because ${command} could not run: ${obstacle}`,
    );
    return {
      tables: [{ title: "Known vulnerabilities", rows: [["Lock file", "Tool", "Advisories"], ...rows] }],
      versions: results.map(({ command }) => command),
      errors,
      data: { results },
    };
  },
};
