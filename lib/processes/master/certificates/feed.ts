import type { CertificateStore } from "../../../certificates/store.js";
import type { ToWorker } from "../../ipc/worker-messages.js";
import type { Workers } from "../workers/workers.js";

/** Longer messages outlive collections, which makes V8 enlarge the worker's young generation. */
const NAMES_A_MESSAGE = 4;
const LONGEST_TIMER_MS = 2 ** 31 - 1;

/** Keeps the workers' certificate tables the same as the store. */
export class CertificateFeed {
  private readonly changed = new Set<string>();
  private review: { at: number; timer: NodeJS.Timeout } | null = null;

  constructor(
    private readonly store: CertificateStore,
    private readonly workers: Pick<Workers, "broadcast" | "initialStreams">,
  ) {
    workers.initialStreams.push(() => this.messagesFor(store.names()));
    store.onChange((names) => this.add(names));
    this.awaitNextStart(Date.now());
  }

  /** Changes of one turn go together, so a name that passes from one certificate to another is never without one. */
  private add(names: readonly string[]): void {
    if (this.changed.size === 0) queueMicrotask(() => this.flush());
    for (const name of names) this.changed.add(name);
  }

  private flush(): void {
    for (const message of this.messagesFor(this.changed)) this.workers.broadcast(message);
    this.changed.clear();
    this.awaitNextStart(Date.now());
  }

  private *messagesFor(names: Iterable<string>): Iterable<ToWorker> {
    const batch: string[] = [];
    const message = (): ToWorker => ({ type: "certificates", changes: this.store.changesFor(batch.splice(0)) });
    for (const name of names) if (batch.push(name) === NAMES_A_MESSAGE) yield message();
    if (batch.length > 0) yield message();
  }

  /** A certificate that is not valid yet may win its names when it becomes so. */
  private awaitNextStart(now: number): void {
    const at = this.store
      .all()
      .reduce((at, { notBefore }) => (notBefore > now ? Math.min(at, notBefore) : at), Infinity);
    if (at >= (this.review?.at ?? Infinity)) return;
    clearTimeout(this.review?.timer);
    const onStarted = (): void => {
      this.review = null;
      for (const { notBefore, names } of this.store.all()) if (notBefore > now) this.add(names);
    };
    this.review = { at, timer: setTimeout(onStarted, Math.min(at - now, LONGEST_TIMER_MS)).unref() };
  }
}
