import { once } from "node:events";
import type { IncomingMessage } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { BoundedMap } from "../../base/bounded-map.js";
import { messageOf } from "../../base/errors.js";
import { BoundedWarning, type Log } from "../../base/log.js";

export type Answer = "yes" | "no" | "unknown";

const KEPT_MS: Record<Answer, number> = { yes: 3_600_000, no: 60_000, unknown: 10_000 };
const MOST_KEPT = 10_000;
const TIMEOUT_MS = 5000;
const AT_ONCE = 4;
/** Each of those pauses after a question, so there are at most 100 a second. */
const PAUSE_MS = 40;
const MOST_WAITING = 1000;

/** Asks the operator's service whether a name from the bus may be ordered. Only a 2xx is a yes. */
export class Ask {
  private readonly answers = new BoundedMap<{ answer: Answer; until: number }>(MOST_KEPT);
  private readonly open = new Map<string, Promise<Answer>>();
  private readonly waiting: (() => void)[] = [];
  private free = AT_ONCE;
  private readonly failed: BoundedWarning;

  constructor(
    readonly url: string,
    log: Log,
    private readonly now: () => number = Date.now,
  ) {
    this.failed = new BoundedWarning(log, "acme.ask gave no answer, so the name is not ordered");
  }

  /** The answer, if it takes no new question. */
  known(name: string): Answer | undefined {
    const kept = this.answers.get(name);
    if (kept && kept.until > this.now()) return kept.answer;
    return this.waiting.length >= MOST_WAITING && !this.open.has(name) ? "unknown" : undefined;
  }

  async about(name: string): Promise<Answer> {
    const answer = this.known(name) ?? this.open.get(name);
    if (answer) return answer;
    const question = this.inTurn(name);
    this.open.set(name, question);
    return question;
  }

  private async inTurn(name: string): Promise<Answer> {
    if (this.free > 0) this.free--;
    else await new Promise<void>((resolve) => this.waiting.push(resolve));
    const answer = await this.request(name).catch((error: unknown): Answer => {
      this.failed.warn({ name, cause: messageOf(error) });
      return "unknown";
    });
    this.answers.set(name, { answer, until: this.now() + KEPT_MS[answer] });
    this.open.delete(name);
    void sleep(PAUSE_MS).then(() => (this.waiting.length > 0 ? this.waiting.shift()?.() : this.free++));
    return answer;
  }

  private async request(name: string): Promise<Answer> {
    const url = new URL(this.url);
    url.searchParams.set("domain", name);
    const { get } = await (url.protocol === "https:" ? import("node:https") : import("node:http"));
    const request = get(url, { agent: false, signal: AbortSignal.timeout(TIMEOUT_MS) }).on("error", () => {});
    const [{ statusCode = 0 }] = (await once(request, "response")) as [IncomingMessage];
    request.destroy();
    if (statusCode >= 200 && statusCode < 300) return "yes";
    if (statusCode >= 400 && statusCode < 500 && statusCode !== 429) return "no";
    throw new Error(`status ${statusCode}`);
  }
}
