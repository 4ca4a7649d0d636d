/** Stands where the master's log would, and keeps each line as `{ level, msg, ...fields }`. */
export function recordingLog() {
  const log = { lines: [] };
  for (const level of ["debug", "info", "warn", "error"]) {
    log[level] = (fields, msg) => log.lines.push({ level, msg, ...fields });
  }
  return log;
}
