import { setTimeout as sleep } from "node:timers/promises";
import { OperatorError } from "../base/errors.js";
import { formatDuration } from "../config/units.js";
import { awaitHealth, POLL_MS, errorOf } from "./polling.js";
import type { ProbeResult } from "./probe.js";
import type { StacksHost } from "./stacks-host.js";

/** gorouter exits if a port is in use when its delay ends, so router2g lets go this much earlier. */
const RELEASE_AHEAD_MS = 500;

/** Starts the legacy stack, and judges its health. */
export class LegacyStack {
  /** @param releasePorts Makes router2g give up every port. */
  constructor(
    private readonly host: StacksHost,
    private readonly releasePorts: () => Promise<void>,
  ) {}

  async prepare(signal?: AbortSignal): Promise<void> {
    const { legacy, step } = this.host;
    if (legacy.has("prepare")) step("preparing the legacy stack");
    await legacy.run("prepare", signal);
  }

  /** The ports are watched while the commands run, so that one that hangs cannot leave them shut for longer. */
  async start(prepare?: (signal: AbortSignal) => Promise<void>): Promise<void> {
    const { legacy, legacyStart, healthTimeout, step } = this.host;
    const failed = new AbortController();
    const { signal } = failed;
    const abort = (error: unknown): void => failed.abort(error);
    const bindsLate = legacyStart.delay > 0;
    const prepared = prepare?.(signal) ?? Promise.resolve();
    const released = bindsLate ? this.releasePortsInTime(prepared, signal) : prepared.then(() => this.releasePorts());
    const started = (bindsLate ? prepared : released).then(() => {
      signal.throwIfAborted();
      step("starting the legacy stack");
      return legacy.run("start", signal);
    });
    const healthy = released.then(() => awaitHealth(healthTimeout, () => this.probeWhileStarting(), signal));
    await Promise.all([started.catch(abort), healthy.catch(abort)]);
    signal.throwIfAborted();
  }

  /** A gorouter that still drains from the last switch cannot be started. */
  async checkHasExited(): Promise<void> {
    const { router, legacyStart } = this.host;
    if (legacyStart.delay === 0) return;
    const ports = await router.look();
    if (ports?.state === "open") return;
    const held = await legacyStart.heldStatusPort();
    if (held !== null && (!ports || ports.unbound.includes(held))) {
      throw new OperatorError(`the legacy stack is still draining, and holds port ${held}`);
    }
  }

  /**
   * Some legacy stacks have no healthy answer to a request without a host. Their usual status then counts as healthy.
   */
  async probe(): Promise<ProbeResult> {
    const result = await this.host.probe();
    const isUsual = result.status !== null && result.status === this.host.legacyStatus.get();
    return isUsual ? { ...result, trouble: null } : result;
  }

  /** Probes, and records the usual status. Once a healthy status has been recorded, only a healthy one replaces it. */
  async observe(): Promise<ProbeResult> {
    const { probe, legacyStatus } = this.host;
    const result = await probe();
    const { status, trouble } = result;
    if (status !== null && (trouble === null || legacyStatus.get() === null)) legacyStatus.set(status);
    return result;
  }

  /** router2g serves until the legacy router is about to bind. Its delay counts from when its status ports open. */
  private async releasePortsInTime(prepared: Promise<void>, signal: AbortSignal): Promise<void> {
    const { legacyStart, healthTimeout } = this.host;
    let mustAppearBy = Infinity;
    void errorOf(prepared).then(() => (mustAppearBy = performance.now() + healthTimeout));
    // If it exits and its supervisor starts it again, the delay starts again too.
    for (let absentAt = performance.now(); ; await sleep(POLL_MS)) {
      signal.throwIfAborted();
      const askedAt = performance.now();
      if ((await legacyStart.heldStatusPort()) !== null) {
        if (performance.now() >= absentAt + legacyStart.delay - RELEASE_AHEAD_MS) return this.releasePorts();
      } else if (askedAt < mustAppearBy) absentAt = askedAt;
      else throw new OperatorError(`after ${formatDuration(healthTimeout)}, the legacy router has no status port open`);
    }
  }

  /** Throws if it has exited, so that the port is not left shut until a timeout. */
  private async probeWhileStarting(): Promise<ProbeResult> {
    const { legacyStart } = this.host;
    const result = await this.probe();
    if (result.isListening || legacyStart.delay === 0 || (await legacyStart.heldStatusPort()) !== null) return result;
    throw new OperatorError("the legacy router has exited");
  }
}
