import { execFile } from "node:child_process";
import { dirname } from "node:path";

const TIMEOUT_MS = 120_000;

/** @typedef {{name: string, advisory: string}} Finding */

/**
 * @typedef {object} Auditor
 * @property {string} command
 * @property {(lockFile: string) => Promise<Finding[]>} audit throws `NoAnswer`
 * @property {{file: string, text: string, subject: string}} [control] a lock file that any true database objects to
 */

/** The tool is missing, or could not reach its advisories. */
export class NoAnswer extends Error {}

/**
 * Both tools exit with 1 for a finding as for a failure, so only their output tells.
 * @param {string} command
 * @param {string[]} args
 * @param {string} cwd
 * @returns {Promise<{report: any, complaint: string}>}
 */
function ask(command, args, cwd) {
  return new Promise((resolve) => {
    execFile(command, args, { cwd, timeout: TIMEOUT_MS, maxBuffer: 1 << 26 }, (error, stdout, stderr) => {
      let complaint = stderr.trim().split("\n")[0] || "it gave no report";
      if (error?.code === "ENOENT") complaint = `${command} is not installed`;
      if (error?.killed) complaint = `it gave no report in ${TIMEOUT_MS / 1000} s`;
      try {
        resolve({ report: JSON.parse(stdout), complaint });
      } catch {
        resolve({ report: null, complaint });
      }
    });
  });
}

/** @type {Auditor} */
export const NPM = {
  command: "npm audit",
  async audit(lockFile) {
    const args = ["audit", "--json", "--package-lock-only", "--include=dev", "--no-offline", "--no-update-notifier"];
    const { report, complaint } = await ask("npm", args, dirname(lockFile));
    if (!report?.vulnerabilities) throw new NoAnswer(report?.message || complaint);
    // A plain name among the causes is a dependency, which has an entry of its own.
    const causes = Object.values(report.vulnerabilities).flatMap(({ via }) => via.filter(({ title }) => title));
    return causes.map(({ name, severity, title, url }) => ({ name, advisory: `${title} (${severity}, ${url})` }));
  },
  control: {
    file: "package-lock.json",
    subject: "minimist 0.0.8",
    text: JSON.stringify({
      lockfileVersion: 3,
      packages: { "": { dependencies: { minimist: "0.0.8" } }, "node_modules/minimist": { version: "0.0.8" } },
    }),
  },
};

/** @type {Auditor} */
export const CARGO = {
  command: "cargo audit",
  async audit(lockFile) {
    const args = ["audit", "--json", "--no-yanked", "--file", lockFile];
    const { report, complaint } = await ask("cargo-audit", args, dirname(lockFile));
    if (!report?.vulnerabilities) throw new NoAnswer(complaint);
    if (!(report.database?.["advisory-count"] > 0)) throw new NoAnswer("its database is empty");
    return report.vulnerabilities.list.map(({ advisory, package: { name } }) => ({
      name,
      advisory: `${advisory.title} (${advisory.id})`,
    }));
  },
};
