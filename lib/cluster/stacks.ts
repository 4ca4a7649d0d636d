import { setTimeout as sleep } from "node:timers/promises";
import { OperatorError, messageOf } from "../base/errors.js";
import { describeProgress, showLongSteps } from "../base/progress.js";
import { formatDuration } from "../config/units.js";
import type { PortsReport } from "../processes/ipc/control-messages.js";
import { LegacyStack } from "./legacy-stack.js";
import { describeStack, type SwitchOutcome, type NodeReport, type Stack } from "../registry/cluster/messages.js";
import { awaitHealth, errorOf, until } from "./polling.js";
import { GapMeter, type ProbeResult } from "./probe.js";
import type { StacksHost } from "./stacks-host.js";

/** A stop command that has failed may still have made the legacy stack go. */
const FAILED_STOP_MS = 1000;
/** For waits that may last minutes, and in which no connection is refused. */
const SLOW_POLL_MS = 200;

/** Moves this node's ports between the two stacks. One call at a time. */
export class Stacks {
  running: NodeReport["running"] = "none";
  private warning?: string;
  private meter?: GapMeter;
  private readonly legacyStack: LegacyStack;

  constructor(private readonly host: StacksHost) {
    this.legacyStack = new LegacyStack(host, () => this.releasePorts());
  }

  /** Finds out what has the port. A switch to router2g that lost its agent is carried through. */
  async adopt(): Promise<void> {
    const ports = await this.host.router.look();
    const state = ports?.state;
    if (ports && state === "opening" && this.heldProxyPorts(ports).length === 0) {
      // It serves, and lacks only status ports. A switch back that lost its agent has stopped it from seeking them.
      await this.host.router.ports("open");
      return this.onRouterServing();
    }
    // While the ports change hands, the answer may be router2g's.
    const look = (): Promise<ProbeResult> => (state === "opening" ? this.host.probe() : this.legacyStack.observe());
    if (state === "open") this.running = "router2g";
    else this.running = (await look()).isListening ? "legacy" : "none";
    if (state === "opening") await this.orGoBack("legacy", () => this.takePorts());
  }

  /** Probes the public port, by the health rule of the stack that is running. */
  probe(): Promise<ProbeResult> {
    return this.running === "legacy" ? this.legacyStack.probe() : this.host.probe();
  }

  /** On a node that serves nothing. router2g does not wait to be warm here, any more than under `start`. */
  async start(stack: Stack): Promise<void> {
    if (stack === "legacy") {
      await this.legacyStack.prepare(this.host.stopping);
      return this.startLegacy();
    }
    const { router, healthTimeout, step } = this.host;
    step("starting router2g");
    await router.ensureRunning();
    await router.ports("open");
    try {
      await until(healthTimeout, () => this.portsTrouble());
    } catch (error) {
      await this.releasePorts();
      throw error;
    }
    this.onRouterServing();
  }

  /** Ends with `stack` healthy, or with a cause and the other stack back if that can be done. */
  async switchTo(stack: Stack): Promise<Omit<SwitchOutcome, "id">> {
    this.warning = this.meter = undefined;
    const cause = await errorOf(this.move(stack));
    return { cause: cause ?? undefined, warning: this.warning, gap_ms: this.stopMeter() };
  }

  private stopMeter(): number | null {
    return this.meter?.stop() ?? null;
  }

  private async move(stack: Stack): Promise<void> {
    const { warmup, healthTimeout, stopping, step } = this.host;
    await this.adopt();
    if (this.running === stack) {
      step(`checking ${describeStack(stack)}`);
      await until(warmup + healthTimeout, async () => (await this.probe()).trouble);
      return stack === "router2g" ? this.awaitStatusPorts() : undefined;
    }
    if (stack === "router2g") await this.warmRouter();
    else if (this.host.legacyStart.needsStatusPorts) await this.legacyStack.checkHasExited();
    else await this.legacyStack.prepare(stopping);
    stopping.throwIfAborted();
    this.meter = new GapMeter(() => this.legacyStack.probe());
    await (stack === "router2g" ? this.moveToRouter() : this.moveToLegacy());
  }

  private async moveToRouter(): Promise<void> {
    await this.orGoBack("legacy", () => this.takePorts());
    // router2g serves from here on, and only its death is a reason to go back.
    const trouble = await errorOf(this.awaitStatusPorts().then(() => this.awaitBalancer()));
    await this.orGoBack("legacy", async () => void (await this.routerPorts()));
    if (trouble !== null) throw new OperatorError(trouble);
  }

  private moveToLegacy(): Promise<void> {
    const { legacyStart, drainWait, step } = this.host;
    return this.orGoBack("router2g", async () => {
      if (this.running === "router2g") {
        await this.releaseStatusPorts();
        // A legacy router with a delay fails `/health` itself for that long, while router2g serves.
        const wait = drainWait - legacyStart.delay;
        if (wait > 0) step("failing /health for the drain wait");
        if (wait > 0) await sleep(wait);
      }
      await this.startLegacy(legacyStart.needsStatusPorts ? (signal) => this.legacyStack.prepare(signal) : undefined);
      await this.awaitBalancer();
    });
  }

  /**
   * Waits for the status ports. gorouter holds them, and fails `/health`, until its last request ends, so the roll must
   * wait too.
   */
  private async awaitStatusPorts(): Promise<void> {
    const { drainTimeout, healthTimeout, stopping, step } = this.host;
    const limit = drainTimeout + healthTimeout;
    const { state, unbound } = await this.routerPorts();
    if (state === "open") return;
    step(`router2g serves; waiting for the legacy stack to drain and free port ${unbound.join(" and ")}`);
    for (const deadline = performance.now() + limit; ; await sleep(SLOW_POLL_MS)) {
      const ports = await this.routerPorts();
      if (ports.state === "open") return;
      stopping.throwIfAborted();
      if (performance.now() < deadline) continue;
      throw new OperatorError(`router2g serves, but after ${formatDuration(limit)}, ${stillHeld(ports.unbound)}`);
    }
  }

  /** Otherwise the next node would leave the load balancer before this one is back in it. */
  private async awaitBalancer(): Promise<void> {
    const { drainWait, probe, stopping, step } = this.host;
    if (drainWait > 0) step("waiting for the load balancer to see the node healthy");
    for (const end = performance.now() + drainWait; performance.now() < end && !stopping.aborted;) {
      await sleep(SLOW_POLL_MS);
      const { isListening, trouble } = await probe();
      if (!isListening && trouble !== null) throw new OperatorError(trouble);
    }
  }

  private async orGoBack(old: Stack, attempt: () => Promise<void>): Promise<void> {
    const cause = await errorOf(attempt());
    if (cause === null) return;
    const second = await errorOf(old === "legacy" ? this.restoreLegacy() : this.takePorts());
    if (second === null) throw new OperatorError(cause);
    // With both failing, a warm router2g on whichever ports it can get is better than nothing.
    if (old === "legacy") await errorOf(this.takePorts());
    throw new OperatorError(`${cause}; going back failed too: ${second}`);
  }

  private async warmRouter(): Promise<void> {
    const { router, warmup, healthTimeout, stopping, step } = this.host;
    step("warming router2g");
    await router.ensureRunning();
    const show = showLongSteps((line) => step(`warming router2g; ${line}`));
    let last: string | undefined;
    await until(warmup + healthTimeout, async (restart) => {
      stopping.throwIfAborted();
      const { is_warm, has_bus, progress } = await router.ports("stand-by");
      if (progress && describeProgress(progress) !== last) {
        last = describeProgress(progress);
        show(progress);
        restart();
      }
      return is_warm ? null : has_bus ? "router2g is not ready" : "router2g cannot reach the bus";
    });
  }

  /** router2g tries the ports all the while that `--legacy-stop` runs, and so does not wait for it to return. */
  private async takePorts(): Promise<void> {
    const { router, legacy, healthTimeout, drainWait, step } = this.host;
    step("stopping the legacy stack");
    await router.ensureRunning();
    await router.ports("open");
    this.running = "none";
    const stopTrouble = await errorOf(legacy.run("stop"));
    const awaitPorts = (limit: number): Promise<string | null> => errorOf(until(limit, () => this.portsTrouble()));
    let held = await awaitPorts(stopTrouble ? FAILED_STOP_MS : drainWait + healthTimeout);
    // A stack that fails its probe is in its drain wait, whatever the command said.
    if (held !== null && stopTrouble !== null && (await this.legacyStack.probe()).trouble !== null) {
      held = await awaitPorts(drainWait + healthTimeout);
    }
    if (held !== null) throw new OperatorError(stopTrouble ?? held);
    if (stopTrouble !== null) this.warning = `${stopTrouble}, but the ports came free`;
    this.onRouterServing();
    step("checking router2g");
    await awaitHealth(healthTimeout, async () => {
      const result = await this.host.probe();
      if (result.trouble !== null) await this.routerPorts();
      return result;
    });
  }

  /** Throws if router2g has died, so that the port is not left shut until a timeout. */
  private async routerPorts(): Promise<PortsReport> {
    const report = await this.host.router.look();
    if (!report) throw new OperatorError("router2g has died");
    return report;
  }

  private onRouterServing(): void {
    this.running = "router2g";
    try {
      this.host.router.writePidFile();
    } catch (error) {
      this.warning = messageOf(error).split("\n")[0];
    }
  }

  private async portsTrouble(): Promise<string | null> {
    const held = this.heldProxyPorts(await this.routerPorts());
    return held.length === 0 ? null : stillHeld(held);
  }

  private heldProxyPorts({ unbound }: PortsReport): number[] {
    return unbound.filter((port) => this.host.proxyPorts.includes(port));
  }

  private async releasePorts(): Promise<void> {
    const { router } = this.host;
    this.running = "none";
    try {
      if (await router.look()) await router.ports("shut");
    } catch {
      await router.kill();
    }
  }

  private async startLegacy(prepare?: (signal: AbortSignal) => Promise<void>): Promise<void> {
    await this.legacyStack.start(prepare);
    this.running = "legacy";
    const { trouble } = await this.legacyStack.observe();
    if (trouble !== null) this.warning = `${trouble}, as it did before; the probe cannot tell whether apps are served`;
  }

  private async releaseStatusPorts(): Promise<void> {
    await this.host.router.ports("shut-status");
  }

  /** A router2g that has the public port keeps it while the legacy router warms. */
  private async restoreLegacy(): Promise<void> {
    const ports = await this.host.router.look().catch(() => null);
    if (!ports || ports.unbound.includes(this.host.proxyPorts[0])) {
      await this.releasePorts();
      const isUnharmed = (await this.legacyStack.probe()).trouble === null;
      if (isUnharmed) return void (this.running = "legacy");
    }
    await this.legacyStack.checkHasExited();
    if (ports && this.host.legacyStart.needsStatusPorts) await errorOf(this.releaseStatusPorts());
    // A router that was only half stopped may refuse to be prepared, and still start.
    await this.startLegacy(async (signal) => void (await errorOf(this.legacyStack.prepare(signal))));
  }
}

function stillHeld(ports: number[]): string {
  return `port ${ports.join(" and ")} is still held by another process`;
}
