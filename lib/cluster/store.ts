import { closeSync, fsyncSync, openSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { z } from "zod";
import { codeOf, Failure } from "../ipc/failure.js";
import type { Log } from "../master/log.js";
import { decode, exceptionSchema, knownSchema, settingSchema } from "./messages.js";
import { FIRST_STATE, type NodeState } from "./setting.js";

const FORMAT = { format: "router2g-cluster", version: 1 };
const formatSchema = z.object({ format: z.literal(FORMAT.format), version: z.number().int().min(1) });
const stateSchema = z.object({ setting: settingSchema, exception: exceptionSchema.nullable(), known: knownSchema });

/** A node's state, and the file that holds it. */
export class Store {
  state: NodeState = FIRST_STATE;
  /** What the file holds; null if there is none. */
  private saved: NodeState | null = null;
  private readonly file: string;

  constructor(directory: string) {
    this.file = join(directory, "cluster.json");
  }

  /** False if there was nothing to load. */
  load(log: Log): boolean {
    let text: string;
    try {
      text = readFileSync(this.file, "utf8").replace(/^\ufeff/, "");
    } catch (error) {
      if (codeOf(error) === "ENOENT") return false;
      throw new Failure(`cannot read ${this.file}: ${codeOf(error)}\nLet the agent's user read it, or move it away.`);
    }
    const version = decode(formatSchema, text)?.version;
    if (version !== undefined && version > FORMAT.version) {
      throw new Failure(
        `${this.file} was written by a newer router2g (format ${version}; this one reads ${FORMAT.version})\n` +
          "Run that release, or move the file away to take the setting from the other nodes.",
      );
    }
    this.saved = version === undefined ? null : decode(stateSchema, text);
    this.state = this.saved ?? FIRST_STATE;
    if (this.saved) return true;
    const aside = `${this.file}.damaged-${Date.now()}`;
    renameSync(this.file, aside);
    log.warn({ file: this.file, moved_to: aside }, "set aside a damaged file; taking the setting from the other nodes");
    return false;
  }

  /** If the disk refuses, it throws; the state holds in memory all the same, and the next call tries again. */
  save(state: NodeState): void {
    this.state = state;
    if (isDeepStrictEqual(state, this.saved)) return;
    const draft = `${this.file}.new`;
    try {
      writeFileSync(draft, JSON.stringify({ ...FORMAT, ...state }) + "\n", { mode: 0o600 });
      sync(draft);
      renameSync(draft, this.file);
    } catch (error) {
      throw new Failure(`cannot write ${this.file}: ${codeOf(error)}`);
    }
    this.saved = state;
    try {
      sync(dirname(this.file));
    } catch {
      // Some file systems cannot sync a directory, and the new file is in place either way.
    }
  }
}

function sync(path: string): void {
  const fd = openSync(path, "r");
  try {
    fsyncSync(fd);
  } finally {
    closeSync(fd);
  }
}
