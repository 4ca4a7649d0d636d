import { messageOf } from "../base/errors.js";
import type { Settings } from "../config/router-settings.js";
import type { ToMaster } from "../processes/ipc/keeper-messages.js";
import type { DemoPlan } from "./demo.js";
import { warn } from "./print.js";
import { pause } from "./register/announcer.js";
import { BusAnnouncer } from "./register/bus-announcer.js";
import { probe } from "./register/port.js";

const PROBE_INTERVAL = 500;

/** Keeps the demo's instances on the bus. It runs in the master, which has the bus's settings. */
export class DemoAnnouncer {
  /** The first master reads them, and a later one inherits them. */
  settings: Settings | null = null;
  private readonly stopping = new AbortController();

  constructor(private readonly apps: DemoPlan["apps"]) {
    process.on("message", (message: ToMaster) => {
      if (message.type === "start") this.settings ??= message.inheritance?.settings ?? null;
      // Not sooner: a demo that cannot have its ports must leave nothing on the bus.
      if (message.type === "bound" && this.settings) this.announceAll(this.settings);
      if (message.type === "stopping") this.stopping.abort();
    });
  }

  private announceAll(settings: Settings): void {
    for (const [app, ports] of Object.entries(this.apps)) {
      const uri = `${app}.localhost`;
      if (settings.routes.some((route) => route.uri === uri)) continue;
      for (const port of ports) {
        this.announceWhileUp(settings, uri, port).catch((error) => warn(`cannot register ${uri}: ${messageOf(error)}`));
      }
    }
  }

  private async announceWhileUp(settings: Settings, uri: string, port: number): Promise<void> {
    const { signal } = this.stopping;
    const target = { host: "127.0.0.1", port };
    const isUp = async (): Promise<boolean> => !signal.aborted && (await probe(target)) !== "closed";
    if (!(await isUp())) return;
    const announcer = new BusAnnouncer(settings);
    announcer.announce({ ...target, uris: [uri] });
    do await pause(PROBE_INTERVAL, signal);
    while (await isUp());
    await announcer.withdraw();
  }
}
