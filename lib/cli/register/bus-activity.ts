import { createInbox, type NatsConnection } from "nats";
import { parseJson } from "../../base/json.js";
import { latch, within } from "../../base/waiting.js";
import type { RegisterMessage } from "../../processes/ipc/control-messages.js";
import { ACTIVITY, type ActivityReport } from "../../registry/bus/sleep-messages.js";
import { pause } from "./announcer.js";

/** Time for a router that has never answered to do so. */
const GATHER_MS = 100;
const ANSWER_MS = 3000;

/** Asks every router on the bus about an endpoint. */
export class BusActivity {
  /** The ids of those that answered the last question. */
  private routers = new Set<string>();

  /** Null if none answered, or if one that did last time has not. The next question does not wait for that one. */
  async ask(connection: NatsConnection, { uris, host, port }: RegisterMessage): Promise<ActivityReport[] | null> {
    const reports = new Map<string, ActivityReport>();
    const answered = latch();
    const reply = createInbox();
    const subscription = connection.subscribe(reply, {
      callback: (error, message) => {
        const report = error ? null : (parseJson(message.string()) as (ActivityReport & { id: unknown }) | null);
        if (typeof report?.id !== "string" || !(report.open >= 0 && report.idle_ms >= 0)) return;
        reports.set(report.id, report);
        if ([...this.routers].every((id) => reports.has(id))) answered.open();
      },
    });
    connection.publish(ACTIVITY, JSON.stringify({ uris, host, port }), { reply });
    const [isWhole] = await Promise.all([within(ANSWER_MS, answered.opened), pause(GATHER_MS)]);
    subscription.unsubscribe();
    this.routers = new Set(reports.keys());
    return isWhole ? [...reports.values()] : null;
  }
}
