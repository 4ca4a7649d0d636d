import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { UsageError } from "#lib/base/errors";
import { temporaryDirectory } from "../../testkit/files.js";

export const folder = temporaryDirectory();
let files = 0;

export function save(content, name = `${++files}.yml`) {
  writeFileSync(join(folder, name), content);
  return join(folder, name);
}

/** Asserts a usage error of two lines, the cause and the mend, and returns its message. */
export function refuses(t, action, pattern) {
  let error;
  try {
    action();
  } catch (thrown) {
    error = thrown;
  }
  const fits = error instanceof UsageError && pattern.test(error.message) && error.message.split("\n").length === 2;
  t.ok(fits, `refused with ${pattern}`, { message: error?.message });
  return error?.message;
}
