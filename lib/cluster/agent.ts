import { randomUUID } from "node:crypto";
import { OperatorError, messageOf } from "../base/errors.js";
import type { BusDialler } from "../registry/bus/dialler.js";
import { Backoff } from "../processes/ipc/children.js";
import type { Log } from "../base/log.js";
import { AgentBus } from "./agent-bus.js";
import { askEveryNode, type Survey } from "../registry/cluster/survey.js";
import type { LocalRouter } from "./local-router.js";
import { ClusterLock, Lease } from "./lock.js";
import {
  CLUSTER_PROTOCOL,
  MAX_TEXT,
  type SwitchOutcome,
  type NodeReport,
  type AgentRequest,
  type Stack,
} from "../registry/cluster/messages.js";
import { learn, type NodeState, settleOn, today, wantedStack } from "../registry/cluster/setting.js";
import { Stacks } from "./stacks.js";
import type { StacksHost } from "./stacks-host.js";
import type { NodeStore } from "./store.js";

const TICK_MS = 500;
/** How often the others are asked, for a change that this node missed without losing the bus. */
const COMPARE_MS = 15_000;

export interface AgentHost extends Omit<StacksHost, "router" | "stopping" | "step" | "legacyStatus"> {
  node: string;
  router: LocalRouter;
  store: NodeStore;
  log: Log;
  dialler: BusDialler;
}

/** Keeps one node on the stack that it is to run, and answers for it on the bus. */
export class Agent {
  private readonly instance = randomUUID();
  private readonly bus: AgentBus;
  private readonly stacks: Stacks;
  private readonly lease = new Lease();
  private readonly backoff = new Backoff();
  /** The end of the queue of work on the stacks. */
  private work: Promise<unknown> = Promise.resolve();
  private activity: NodeReport["activity"] = { id: "start", step: "starting" };
  private outcome: SwitchOutcome | null = null;
  private compareAt = 0;
  private startedAt = 0;
  private restartAt = 0;
  /** A router2g that has left the ports may still be running. */
  private mayHaveIdleRouter = true;
  private readonly stopping = new AbortController();

  constructor(private readonly host: AgentHost) {
    const { node, log, store, dialler } = host;
    const legacyStatus = {
      get: () => store.legacyStatus,
      set: (status: number) => {
        store.legacyStatus = status;
        this.persist(this.state);
      },
    };
    this.stacks = new Stacks({
      ...host,
      legacyStatus,
      stopping: this.stopping.signal,
      step: (step) => this.onStep(step),
    });
    this.bus = new AgentBus({
      node,
      log,
      dialler,
      answer: (request) => this.answer(request),
      connected: () => (this.compareAt = 0),
    });
  }

  get running(): NodeReport["running"] {
    return this.stacks.running;
  }

  private get isStopping(): boolean {
    return this.stopping.signal.aborted;
  }

  private get state(): NodeState {
    return this.host.store.state;
  }

  /** Settles once it has adopted what runs, or tried to start what should. */
  async start(): Promise<void> {
    const { store, router, log, node } = this.host;
    // A router that cannot be steered, such as one of an older release, must not be taken for the legacy stack.
    const found = await router.look();
    const isKnown = store.load(log);
    store.save(learn(this.state, [{ known: [[node, today()]] }]));
    void this.bus.run();
    await this.enqueue(async () => {
      await Promise.all([this.stacks.adopt().catch(this.logFault), this.bus.tried.opened]);
      const wasTakingOver = found?.state === "opening";
      if (wasTakingOver ? this.running !== "none" : !isKnown && this.running === "router2g") {
        this.persist(settleOn(this.state, this.running as Stack));
      }
      await this.compare();
      if (this.running === "none") await this.startWanted();
    });
    if (this.activity?.id === "start") this.activity = null;
    log.info({ node, running: this.running, revision: this.state.setting.revision }, "the agent is ready");
    void this.tick();
  }

  /** Lets a switch that has touched the ports end, so that the node is not left with neither stack, and then drains router2g. */
  async stop(): Promise<void> {
    this.stopping.abort(new OperatorError("its agent is stopping"));
    await this.work;
    await this.host.router.stop();
  }

  private enqueue(job: () => Promise<unknown>): Promise<unknown> {
    this.work = this.work.then(() => this.isStopping || job()).catch(this.logFault);
    return this.work;
  }

  private async tick(): Promise<void> {
    if (performance.now() >= this.compareAt) await this.compare();
    await this.enqueue(() => this.superviseRouter());
    if (this.isBehind) await this.catchUp();
    setTimeout(() => void this.tick(), TICK_MS * (1 + Math.random()));
  }

  private get isBehind(): boolean {
    return !this.activity && this.running !== "none" && this.running !== wantedStack(this.state);
  }

  private async compare(): Promise<Survey | null> {
    const { connection } = this.bus;
    if (!connection) return null;
    this.compareAt = performance.now() + COMPARE_MS;
    try {
      const survey = await askEveryNode(connection, { from: this.host.node });
      this.persist(learn(this.state, survey.nodes));
      return survey;
    } catch (error) {
      this.host.log.warn({ cause: messageOf(error) }, "cannot compare the setting with the other nodes'");
      return null;
    }
  }

  /** Under the same lock as a command, so that nodes that missed a change together still switch one at a time. */
  private async catchUp(): Promise<void> {
    const survey = await this.compare();
    const { connection } = this.bus;
    if (!survey || !connection) return;
    const lock = new ClusterLock(connection, `${this.host.node} is catching up`);
    try {
      const { nodes } = await lock.take(survey);
      this.persist(learn(this.state, nodes));
      const isOwnLocked = nodes.some(({ instance }) => instance === this.instance);
      if (isOwnLocked && this.isBehind) await this.switchTo(wantedStack(this.state), lock.holder.id);
    } catch (error) {
      this.host.log.debug({ cause: messageOf(error) }, "waiting for a turn to catch up");
    } finally {
      lock.release();
    }
  }

  /** Starts a router2g that has died, and stops one that has drained. The legacy stack has its own supervisor. */
  private async superviseRouter(): Promise<void> {
    const { router, log } = this.host;
    if (this.running === "router2g" && !(await router.look()) && !this.isStopping) {
      log.error("router2g has gone; starting it again");
      this.stacks.running = "none";
    }
    if (this.running === "none" && performance.now() >= this.restartAt) {
      await this.stacks.adopt();
      if (this.running === "none") await this.startWanted();
    }
    if (this.running !== "legacy" || !this.mayHaveIdleRouter) return;
    const idle = await router.look();
    if (idle && idle.draining > 0) return;
    if (idle?.state === "shut") await router.stop();
    this.mayHaveIdleRouter = false;
  }

  private async startWanted(): Promise<void> {
    const servedMs = performance.now() - this.startedAt;
    this.mayHaveIdleRouter = true;
    const wanted = wantedStack(this.state);
    const cause = await this.tryStart(wanted);
    if (cause !== null && wanted === "router2g" && !this.isStopping && (await this.tryStart("legacy")) === null) {
      this.persist(settleOn(this.state, "legacy", cause));
    }
    this.startedAt = performance.now();
    this.restartAt = this.startedAt + this.backoff.next(this.running === "none" ? 0 : servedMs);
  }

  /** Returns why it failed, if it did. */
  private async tryStart(stack: Stack): Promise<string | null> {
    try {
      await this.stacks.start(stack);
      return null;
    } catch (error) {
      this.host.log.error({ stack, cause: messageOf(error) }, "a stack failed to start");
      return messageOf(error).slice(0, MAX_TEXT);
    }
  }

  private switchTo(stack: Stack, id: string): Promise<unknown> {
    this.activity = { id, step: "" };
    return this.enqueue(async () => {
      const { cause, warning, gap_ms } = await this.stacks.switchTo(stack);
      const outcome = { id, cause: cause?.slice(0, MAX_TEXT), warning: warning?.slice(0, MAX_TEXT), gap_ms };
      const { running } = this;
      const wasCutShort = cause !== undefined && this.isStopping;
      const unsaved =
        running === "none" || wasCutShort ? null : this.persist(settleOn(this.state, running, outcome.cause));
      this.outcome = { ...outcome, warning: unsaved ?? outcome.warning };
      this.activity = null;
      this.mayHaveIdleRouter = true;
      if (cause === undefined) this.host.log.info({ running, gap_ms, warning }, "switched");
      else this.host.log.error({ wanted: stack, running, gap_ms, cause }, "the switch failed");
    });
  }

  private async answer(request: AgentRequest): Promise<NodeReport> {
    const refusal = this.handle(request) ?? undefined;
    const healthy = request.op === "report" && request.probe ? (await this.stacks.probe()).trouble === null : null;
    const { instance, running, activity, outcome } = this;
    const { node } = this.host;
    return { protocol: CLUSTER_PROTOCOL, node, instance, running, healthy, ...this.state, activity, outcome, refusal };
  }

  /** Returns why not, if it does not. */
  private handle(request: AgentRequest): string | null {
    if (request.op === "report") {
      if (request.from !== undefined) this.persist(learn(this.state, [{ known: [[request.from, today()]] }]));
      return null;
    }
    if (request.op === "unlock") {
      this.lease.release(request.holder);
      return null;
    }
    const isSwitching = this.activity !== null && this.activity.id !== "start";
    const other = this.lease.take(request.holder, performance.now(), isSwitching);
    if (other) return `another change is under way: ${other.name}`.slice(0, MAX_TEXT);
    if (request.op === "lock") return null;
    if (request.op === "store") return this.persist(learn(this.state, [request]));

    if (request.id === this.activity?.id || request.id === this.outcome?.id) return null;
    if (isSwitching || this.isStopping) return `its agent is ${isSwitching ? "switching already" : "stopping"}`;
    this.persist(learn(this.state, [request]));
    void this.switchTo(request.stack, request.id);
    return null;
  }

  /** Returns why the disk does not have it, if it does not. */
  private persist(state: NodeState): string | null {
    try {
      this.host.store.save(state);
      return null;
    } catch (error) {
      this.host.log.error({ cause: messageOf(error) }, "cannot store the cluster's setting");
      return messageOf(error).slice(0, MAX_TEXT);
    }
  }

  private onStep(step: string): void {
    if (this.activity) this.activity.step = step;
    this.host.log.info(step);
  }

  private readonly logFault = (error: unknown): void => {
    this.host.log.error({ cause: messageOf(error) }, "the agent could not do its work");
  };
}
