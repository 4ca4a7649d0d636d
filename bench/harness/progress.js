/**
 * Standard output carries only the report.
 * @param {string} line
 */
export function progress(line) {
  process.stderr.write(`${line}\n`);
}
