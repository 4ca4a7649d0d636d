import { type ChildProcess, fork } from "node:child_process";
import { bundlePath } from "../../../base/bundles.js";
import { messageOf } from "../../../base/errors.js";
import type { Log } from "../../../base/log.js";
import { latch, within } from "../../../base/waiting.js";
import type { Challenge } from "../../../certificates/acme/challenge.js";
import { AcmeError, failureOf } from "../../../certificates/acme/error.js";
import type { Authority, OrderHost, OrderJob, RenewalInfo } from "../../../certificates/acme/job.js";
import type { TlsIdentity } from "../../../config/tls-settings.js";
import { VERSION } from "../../../version.js";
import {
  ACME_EXIT_MS,
  ACME_PROTOCOL,
  type AcmeResult,
  type AcmeTask,
  type FromAcme,
  type HostCall,
  type ToAcme,
} from "../../ipc/acme-messages.js";
import { childNodeFlags, type Crash, describeExit } from "../../ipc/children.js";

/** Jobs often come one after another, and a start costs more than an order. */
const IDLE_MS = 2000;
/** Each step has its own limit. This one is for a process that is frozen, or a host that never answers. */
const JOB_TIMEOUT_MS = 30 * 60_000;

export interface AcmeProcessOptions {
  log?: Pick<Log, "warn">;
  idleMs?: number;
  jobTimeoutMs?: number;
  bundle?: string;
}

/** Runs ACME jobs, any number at once, in a process that exists only while there are some. */
export class AcmeProcess {
  private readonly children = new Set<AcmeChild>();
  private isStopped = false;

  constructor(private readonly options: AcmeProcessOptions = {}) {}

  /** Of the process that takes new jobs, if there is one. */
  get pid(): number | undefined {
    return this.current()?.pid;
  }

  /** Rejects with an `AcmeError`, or with the signal's reason. By then its challenge has been withdrawn. */
  order(job: OrderJob, host: OrderHost, signal?: AbortSignal): Promise<TlsIdentity> {
    return this.run({ type: "order", job }, host, signal) as Promise<TlsIdentity>;
  }

  /** Null if the authority has no ARI for this certificate. Rejects if it could not be asked. */
  renewalInfo(authority: Authority, chain: string): Promise<RenewalInfo | null> {
    return this.run({ type: "renewal-info", authority, chain }, null) as Promise<RenewalInfo | null>;
  }

  /** Fails every job at once, and for good. Resolves when the process has cleared its DNS records and exited. */
  async stop(): Promise<void> {
    this.isStopped = true;
    await Promise.all([...this.children].map((child) => child.close(stopping())));
  }

  private current(): AcmeChild | undefined {
    return [...this.children].find((child) => !child.isClosed);
  }

  private async run(task: AcmeTask, host: OrderHost | null, signal?: AbortSignal): Promise<AcmeResult> {
    signal?.throwIfAborted();
    if (this.isStopped) throw stopping();
    return (this.current() ?? this.start()).run(task, host, signal);
  }

  private start(): AcmeChild {
    try {
      const child = new AcmeChild(this.options);
      this.children.add(child);
      void child.exit.opened.then(() => this.children.delete(child));
      return child;
    } catch (error) {
      throw notStarted(error);
    }
  }
}

const stopping = (): AcmeError => new AcmeError("local", "the router is stopping");
const notStarted = (error: unknown): AcmeError =>
  new AcmeError("local", `the ACME process could not be started: ${messageOf(error)}`);

interface Job {
  task: AcmeTask;
  /** Null once the caller has its answer. */
  host: OrderHost | null;
  offered: Challenge | null;
  timer: NodeJS.Timeout;
  resolve(result: AcmeResult): void;
  reject(error: unknown): void;
}

/** One process. A cancelled job stays in `jobs` until the process has cleaned up after it. */
class AcmeChild {
  readonly exit = latch();
  isClosed = false;
  private readonly child: ChildProcess;
  private readonly jobs = new Map<number, Job>();
  private lastId = 0;
  private isReady = false;
  private crash?: Crash;
  private idleTimer?: NodeJS.Timeout;

  constructor(private readonly options: AcmeProcessOptions) {
    this.child = fork(options.bundle ?? bundlePath("acme"), [], {
      execArgv: childNodeFlags(),
      stdio: ["ignore", "ignore", 2, "ipc"],
    });
    const gone = (error: AcmeError): void => {
      this.exit.open();
      void this.close(error);
    };
    this.child.on("message", (message: FromAcme) => this.onMessage(message));
    this.child.on("error", (error) => gone(notStarted(error)));
    this.child.on("exit", (code, signal) => {
      // Its last message, which says why, may not have been read yet.
      setImmediate(() => gone(new AcmeError("local", `the ACME process ${describeExit(code, signal, this.crash)}`)));
    });
  }

  get pid(): number | undefined {
    return this.child.pid;
  }

  run(task: AcmeTask, host: OrderHost | null, signal?: AbortSignal): Promise<AcmeResult> {
    const id = ++this.lastId;
    const { jobTimeoutMs = JOB_TIMEOUT_MS } = this.options;
    const cancel = (): void => this.cancel(id, signal?.reason);
    clearTimeout(this.idleTimer);
    signal?.addEventListener("abort", cancel);
    return new Promise<AcmeResult>((resolve, reject) => {
      const timer = setTimeout(() => this.onOverdue(id, jobTimeoutMs), jobTimeoutMs);
      this.jobs.set(id, { task, host, offered: null, timer, resolve, reject });
      if (this.isReady) this.send({ type: "start", id, task });
    }).finally(() => signal?.removeEventListener("abort", cancel));
  }

  /** Fails the jobs that are left with `error`. The process leaves when its channel closes, as if its master had died. */
  async close(error: AcmeError): Promise<void> {
    this.isClosed = true;
    clearTimeout(this.idleTimer);
    for (const id of this.jobs.keys()) this.remove(id)?.reject(error);
    if (this.child.connected) this.child.disconnect();
    // It has no records to clear before its hello.
    if (!this.isReady || !(await within(ACME_EXIT_MS + 1000, this.exit.opened))) this.child.kill("SIGKILL");
    await this.exit.opened;
  }

  private send(message: ToAcme): void {
    if (this.child.connected) this.child.send(message, () => {});
  }

  private onMessage(message: FromAcme): void {
    switch (message.type) {
      case "hello":
        return this.onHello(message.protocol, message.version);
      case "call":
        return void this.onCall(message.id, message.call);
      case "withdraw":
        return withdraw(this.jobs.get(message.id));
      case "warning":
        return this.options.log?.warn({ error: message.message }, "an ACME challenge's DNS record was not cleared");
      case "done":
        return this.remove(message.id)?.resolve(message.result);
      case "failed":
        return this.remove(message.id)?.reject(AcmeError.from(message.failure));
      case "crashed":
        this.crash = message;
    }
  }

  private onHello(protocol: number, version: string): void {
    if (protocol !== ACME_PROTOCOL || version !== VERSION) {
      const message = `the code on disk is release ${version}, and ${VERSION} is running. Run \`router2g upgrade\`.`;
      return void this.close(new AcmeError("local", message));
    }
    this.isReady = true;
    for (const [id, { task }] of this.jobs) this.send({ type: "start", id, task });
  }

  private async onCall(id: number, call: HostCall): Promise<void> {
    const job = this.jobs.get(id);
    if (!job?.host) return;
    try {
      if (call.type === "offer") await job.host.offer((job.offered = call.challenge));
      else if (call.type === "account") await job.host.onAccount(call.account);
      else await job.host.onProgress(call.progress);
      this.send({ type: "reply", id, failure: null });
    } catch (error) {
      this.send({ type: "reply", id, failure: failureOf(error) });
    }
  }

  private cancel(id: number, reason: unknown): void {
    const job = this.isReady ? this.jobs.get(id) : this.remove(id);
    if (!job) return;
    withdraw(job);
    job.host = null;
    job.reject(reason);
    if (this.isReady) this.send({ type: "cancel", id });
  }

  /** Cancels the job, and gives up on a process that does not then end it. */
  private onOverdue(id: number, timeoutMs: number): void {
    this.cancel(id, new AcmeError("local", `the ACME job did not end in ${timeoutMs / 1000} s`));
    const job = this.jobs.get(id);
    const giveUp = (): void => void this.close(new AcmeError("local", "the ACME process stopped answering"));
    if (job) job.timer = setTimeout(giveUp, timeoutMs / 10);
  }

  private remove(id: number): Job | undefined {
    const job = this.jobs.get(id);
    if (!job) return undefined;
    this.jobs.delete(id);
    clearTimeout(job.timer);
    withdraw(job);
    if (this.jobs.size === 0 && !this.isClosed) {
      this.idleTimer = setTimeout(() => void this.close(stopping()), this.options.idleMs ?? IDLE_MS);
    }
    return job;
  }
}

function withdraw(job: Job | undefined): void {
  if (!job?.offered) return;
  job.host?.withdraw(job.offered);
  job.offered = null;
}
