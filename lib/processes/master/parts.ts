import type { Settings } from "../../config/router-settings.js";
import type { MasterState } from "../ipc/keeper-messages.js";
import type { Log } from "../../base/log.js";
import type { Occurrences } from "../../observe/occurrences.js";
import type { Bus } from "../../registry/bus/bus.js";
import type { Table } from "../../registry/table.js";
import type { Workers } from "./workers/workers.js";

/** What a master's duties have to work with. */
export interface MasterParts {
  /** Asked for each time, since a reload may change them. */
  settings(): Settings;
  masterState: MasterState;
  /** Settles once the inheritance, as it now stands, is on its way to the keeper. */
  saveState(): Promise<void>;
  table: Table;
  workers: Workers;
  bus: Bus | null;
  log: Log;
  occurrences: Occurrences;
}

/** Something that one master at a time does. It is made before the table is loaded. */
export interface MasterTask {
  /** The table is loaded, and no worker has started. */
  start(): void;
  /** A newer master has taken over. */
  stop(): void;
}
