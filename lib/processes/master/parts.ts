import type { Settings } from "../../config/router-settings.js";
import type { MasterState } from "../ipc/keeper-messages.js";
import type { CertificateStore } from "../../certificates/store.js";
import type { Log } from "../../base/log.js";
import type { Occurrences } from "../../observe/occurrences.js";
import type { Bus } from "../../registry/bus/bus.js";
import type { Table } from "../../registry/table.js";
import type { Challenges } from "./certificates/challenges.js";
import type { Workers } from "./workers/workers.js";

/** The parts of a master that its tasks share. */
export interface MasterParts {
  /** Asked for each time, since a reload may change them. */
  settings(): Settings;
  masterState: MasterState;
  /** Sends `masterState` to the keeper. Settles once the message has been written. */
  saveState(): Promise<void>;
  table: Table;
  certificates: CertificateStore;
  workers: Workers;
  challenges: Challenges;
  bus: Bus | null;
  log: Log;
  occurrences: Occurrences;
}

/** Background work that only the master in charge runs. It is constructed before the table is loaded. */
export interface MasterTask {
  /** The table is loaded, and no worker has started. */
  start(): void;
  /** A newer master has taken over. */
  stop(): void;
}
