import { readFileSync, renameSync } from "node:fs";
import { join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import * as z from "zod";
import { codeOf, OperatorError } from "../base/errors.js";
import { replaceFile } from "../base/replace-file.js";
import type { Log } from "../base/log.js";
import { decode, exceptionSchema, knownSchema, settingSchema } from "../registry/cluster/messages.js";
import { FIRST_STATE, type NodeState } from "../registry/cluster/setting.js";

const FORMAT = { format: "router2g-cluster", version: 1 };
const formatSchema = z.object({ format: z.literal(FORMAT.format), version: z.number().int().min(1) });
const fileSchema = z.object({
  setting: settingSchema,
  exception: exceptionSchema.nullable(),
  known: knownSchema,
  legacy_status: z.number().int().nullable().default(null),
});

/** A node's state, and the file that holds it. */
export class NodeStore {
  state: NodeState = FIRST_STATE;
  /** What the legacy stack usually answers to the probe; null until it has been seen. */
  legacyStatus: number | null = null;
  /** What the file holds; null if there is none. */
  private saved: z.infer<typeof fileSchema> | null = null;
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
      throw new OperatorError(
        `cannot read ${this.file}: ${codeOf(error)}\nLet the agent's user read it, or move it away.`,
      );
    }
    const version = decode(formatSchema, text)?.version;
    if (version !== undefined && version > FORMAT.version) {
      throw new OperatorError(
        `${this.file} was written by a newer router2g (format ${version}; this one reads ${FORMAT.version})\n` +
          "Run that release, or move the file away to take the setting from the other nodes.",
      );
    }
    this.saved = version === undefined ? null : decode(fileSchema, text);
    if (this.saved) {
      const { legacy_status, ...state } = this.saved;
      this.state = state;
      this.legacyStatus = legacy_status;
      return true;
    }
    const aside = `${this.file}.damaged-${Date.now()}`;
    renameSync(this.file, aside);
    log.warn({ file: this.file, moved_to: aside }, "set aside a damaged file; taking the setting from the other nodes");
    return false;
  }

  /** If the disk refuses, it throws; the state holds in memory all the same, and the next call tries again. */
  save(state: NodeState): void {
    this.state = state;
    const content = { ...state, legacy_status: this.legacyStatus };
    if (isDeepStrictEqual(content, this.saved)) return;
    try {
      replaceFile(this.file, JSON.stringify({ ...FORMAT, ...content }) + "\n");
    } catch (error) {
      throw new OperatorError(`cannot write ${this.file}: ${codeOf(error)}`);
    }
    this.saved = content;
  }
}
