import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { existsSync, mkdirSync, readdirSync, renameSync, rmSync } from "node:fs";
import { connect, createServer } from "node:net";
import { join } from "node:path";
import { codeOf, OperatorError } from "../../base/errors.js";
import { socketPath } from "../../config/state-dir.js";

const LOCK = "lock";

/**
 * Takes the state directory for this process, and returns what gives it back.
 *
 * The lock is a folder holding one socket on which its owner listens, so it dies with the owner however that ends, and
 * holds across containers, where a pid would mean nothing. A folder can be renamed only onto an empty one, which
 * lets one of any number of contenders win. A socket's name is never used twice, so removing a dead one is always safe.
 *
 * A full disk has no block for a new folder, but a socket needs none. The socket is then moved into the folder that the
 * last owner left, and gives way if a live one is beside it. Two contenders can then both lose, but never both win.
 */
export async function lockStateDir(stateDir: string): Promise<() => void> {
  const name = `${process.pid}-${randomBytes(4).toString("hex")}`;
  const lock = join(stateDir, LOCK);
  const draft = `${LOCK}.${name}`;
  const server = createServer((probe) => probe.destroy()).unref();
  const unlock = (): void => {
    server.close();
    rmSync(join(lock, name), { force: true });
  };
  try {
    if (makeDraft(join(stateDir, draft), lock)) {
      await once(server.listen(socketPath(stateDir, join(draft, name))), "listening");
      while (!renameOntoEmpty(join(stateDir, draft), lock)) await removeDeadOwner(stateDir, name);
    } else {
      await once(server.listen(socketPath(stateDir, draft)), "listening");
      renameSync(join(stateDir, draft), join(lock, name));
      await removeDeadOwner(stateDir, name);
    }
  } catch (error) {
    unlock();
    rmSync(join(stateDir, draft), { recursive: true, force: true });
    throw error;
  }
  return unlock;
}

/** False if the disk has no room for a folder, and an earlier start has left the lock's. */
function makeDraft(draft: string, lock: string): boolean {
  try {
    mkdirSync(draft, { mode: 0o700 });
    return true;
  } catch (error) {
    if (["ENOSPC", "EDQUOT"].includes(codeOf(error) ?? "") && existsSync(lock)) return false;
    throw error;
  }
}

function renameOntoEmpty(from: string, to: string): boolean {
  return attempt(() => renameSync(from, to), "ENOTEMPTY", "EEXIST") !== null;
}

async function removeDeadOwner(stateDir: string, own: string): Promise<void> {
  for (const name of attempt(() => readdirSync(join(stateDir, LOCK)), "ENOENT") ?? []) {
    if (name === own) continue;
    if (await answers(socketPath(stateDir, join(LOCK, name)))) {
      throw new OperatorError(
        `the state directory ${stateDir} is in use by another router2g (pid ${parseInt(name)})\n` +
          "Stop that one, or give this one its own with --state-dir.",
      );
    }
    rmSync(join(stateDir, LOCK, name), { force: true });
  }
}

async function answers(path: string): Promise<boolean> {
  const probe = connect(path);
  try {
    await once(probe, "connect");
    return true;
  } catch (error) {
    return !["ECONNREFUSED", "ENOENT", "ENOTSOCK"].includes(codeOf(error) ?? "");
  } finally {
    probe.destroy();
  }
}

/** Null if `action` fails with one of the `expected` codes. */
function attempt<T>(action: () => T, ...expected: string[]): T | null {
  try {
    return action();
  } catch (error) {
    if (expected.includes(codeOf(error) ?? "")) return null;
    throw error;
  }
}
