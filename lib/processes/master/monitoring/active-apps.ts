import { deflateSync } from "node:zlib";
import type { Counts } from "../../../observe/counters.js";

/** The most bytes of app ids in one message. It fits a server's default limit even if it does not compress. */
const MAX_BYTES = 512 * 1024;

/** The apps that were served since the bus was last told. */
export class ActiveApps {
  private readonly apps = new Set<string>();

  add({ endpoints }: Counts): void {
    for (const { app } of endpoints) if (app) this.apps.add(app);
  }

  /** What `publish` does not take is kept for the next time. */
  flush(publish: (body: Uint8Array) => boolean): void {
    do {
      const batch: string[] = [];
      let bytes = 0;
      for (const app of this.apps) {
        batch.push(app);
        if ((bytes += app.length) > MAX_BYTES) break;
      }
      if (!publish(deflateSync(JSON.stringify(batch)))) return;
      for (const app of batch) this.apps.delete(app);
    } while (this.apps.size > 0);
  }
}
