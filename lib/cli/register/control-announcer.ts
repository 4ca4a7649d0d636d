import { messageOf, OperatorError } from "../../base/errors.js";
import { within } from "../../base/waiting.js";
import { type ControlClient, NoAnswer, NotRunning } from "../../processes/ipc/control-client.js";
import type { RegisterMessage } from "../../processes/ipc/control-messages.js";
import type { ActivityReport } from "../../registry/bus/sleep-messages.js";
import { formatAddress } from "../../routing/changes.js";
import { routeKey } from "../../routing/route-key.js";
import { pause, type SleepAnnouncer, StatePrinter } from "./announcer.js";

/** A router that restarts has lost its leases and cannot ask for them, and a local call costs next to nothing. */
const LONGEST_BEAT = 500;
const WITHDRAW_TIMEOUT = 5000;
const POLL_RETRY = 100;

export class ControlAnnouncer implements SleepAnnouncer {
  private readonly progress = new StatePrinter();
  private current: { announcement: RegisterMessage; beating: Promise<void>; stop: AbortController } | null = null;

  private replaced: Promise<void> | undefined;

  /** `onRefusal` hears of an announcement that the router will never take. */
  constructor(
    private readonly router: ControlClient,
    private readonly onRefusal: (failure: OperatorError) => void,
  ) {}

  announce(announcement: RegisterMessage): void {
    const stop = new AbortController();
    this.current?.stop.abort();
    // After the heartbeat in flight, which would otherwise undo it.
    this.replaced = this.current?.beating;
    const beating = Promise.resolve(this.replaced).then(() => this.beat(announcement, stop.signal));
    this.current = { announcement, beating, stop };
  }

  onWake(announcement: RegisterMessage, listener: () => void): void {
    const poll = async (): Promise<never> => {
      for (;;) {
        const answer = await this.router.call("await-wake", { announcement }).catch(() => pause(POLL_RETRY));
        if (answer?.wake) listener();
      }
    };
    void poll();
  }

  async askActivity(): Promise<ActivityReport[] | null> {
    const { current } = this;
    if (!current) return null;
    const { announcement } = current;
    await this.replaced;
    let report = await this.router.call("activity", { announcement }).catch(() => null);
    // The announcement has a connection of its own, which the question may have overtaken.
    if (report && report.sleep !== announcement.sleep) {
      await pause(POLL_RETRY);
      report = await this.router.call("activity", { announcement }).catch(() => null);
    }
    return report && [report];
  }

  async withdraw(drainOver?: number): Promise<void> {
    if (!this.current) return;
    const { announcement, beating, stop } = this.current;
    this.current = null;
    stop.abort();
    this.progress.forget();
    // After the heartbeat in flight, which would otherwise undo it. A router that is down holds no lease.
    const unregistered = beating
      .then(() => this.unregister({ ...announcement, drain_over_ms: drainOver }))
      .catch(() => {});
    await within(WITHDRAW_TIMEOUT, unregistered);
  }

  async countOpen({ uris, host, port }: RegisterMessage): Promise<number | null> {
    const address = formatAddress(host, port);
    let open = 0;
    try {
      for (const route of uris.map((uri) => routeKey(uri) ?? uri)) {
        const { endpoints } = await this.router.call("websockets", { route, addresses: [address] });
        const { requests, is_complete } = await this.router.call("requests", { route, address });
        if (!is_complete) return null;
        open += endpoints[0].open + requests;
      }
    } catch (error) {
      return error instanceof NotRunning ? 0 : null;
    }
    return open;
  }

  /** A master that dies under the call leaves the lease to the next. */
  private async unregister(announcement: RegisterMessage): Promise<void> {
    try {
      await this.router.call("unregister", { announcement });
    } catch (error) {
      if (error instanceof NoAnswer) await this.router.call("unregister", { announcement });
    }
  }

  private async beat(announcement: RegisterMessage, stopped: AbortSignal): Promise<void> {
    while (!stopped.aborted) {
      let interval = LONGEST_BEAT;
      try {
        interval = Math.min(interval, (await this.router.call("register", { announcement })).heartbeat_ms);
        if (!stopped.aborted) this.progress.report(`registered ${announcement.uris.join(", ")} with the router`);
      } catch (error) {
        if (error instanceof OperatorError && error.status === 2) return this.onRefusal(error);
        this.progress.report(`waiting for the router: ${messageOf(error)}`);
      }
      await pause(interval, stopped);
    }
  }
}
