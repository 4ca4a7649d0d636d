import { createHash } from "node:crypto";
import { messageOf } from "../../base/errors.js";
import type { Challenge } from "./challenge.js";
import { runDnsHook, type TxtRecord } from "./dns-hook.js";
import { AcmeError, hasKind } from "./error.js";
import type { ChallengeType, OrderHost, OrderJob } from "./job.js";
import { poll, read } from "./poll.js";
import * as resources from "./resources.js";
import { bodyOf, problemError } from "./response.js";
import type { Session } from "./session.js";
import { alpnIdentity } from "./x509.js";

type Offered = resources.Authorization["challenges"][number];

export interface ValidationHost extends Pick<OrderHost, "offer" | "withdraw"> {
  warn(message: string): void;
}

/** Proves control of a job's names (RFC 8555 sections 7.5 and 8), and remembers across its orders what has failed. */
export class Validation {
  /** Why each attempt failed, in order. */
  readonly failures: AcmeError[] = [];
  private readonly typesLeft: Map<string, ChallengeType[]>;
  private lastFailedName: string | null = null;

  constructor(
    private readonly session: Session,
    private readonly job: OrderJob,
    private readonly host: ValidationHost,
  ) {
    const usable = job.challengeTypes.filter((type) => type !== "dns-01" || job.dnsHook);
    const typesFor = (name: string): ChallengeType[] =>
      name.startsWith("*.") ? usable.filter((type) => type === "dns-01") : usable;
    this.typesLeft = new Map(job.names.map((name) => [name, typesFor(name)]));
    for (const [name, types] of this.typesLeft) {
      if (types.length > 0) continue;
      const mend = name.startsWith("*.") ? "a wildcard needs `acme.dns_hook`" : "no type of challenge is on";
      throw new AcmeError("local", `${name} cannot be validated: ${mend}`);
    }
  }

  /** Whether a challenge has failed since the last call, and its name has another type to try. */
  shouldOrderAgain(): boolean {
    const name = this.lastFailedName;
    this.lastFailedName = null;
    return name !== null && Boolean(this.typesLeft.get(name)?.length);
  }

  async authorize(url: string): Promise<void> {
    const authorization = await this.read(url);
    const name = nameOf(authorization);
    if (authorization.status === "valid") return;
    if (authorization.status !== "pending") throw authorizationError(authorization);

    const { challenges } = authorization;
    // One that an earlier process began must be answered, since the authority is already looking for it.
    const begun = challenges.filter(({ status }) => status === "processing");
    const types = this.typesLeft.get(name) ?? [];
    const candidates = types.flatMap(
      (type) => (begun.length > 0 ? begun : challenges).find((c) => c.type === type) ?? [],
    );
    const offeredTypes = candidates.map(({ type }) => type as ChallengeType);
    if (begun.length === 0) this.typesLeft.set(name, offeredTypes);
    if (candidates.length === 0) {
      const offered = challenges.map(({ type }) => type).join(", ");
      throw new AcmeError("refused", `for ${name} the authority offers [${offered}], and not ${types.join(" or ")}`);
    }
    for (const challenge of candidates) {
      try {
        return await this.answer(url, authorization, challenge);
      } catch (error) {
        // A hook that fails leaves the authorization pending, so the next type needs no new order.
        const isHookFailure = challenge.type === "dns-01" && hasKind(error, "local");
        if (!isHookFailure && !hasKind(error, "validation")) throw error;
        // The authority may have looked while nobody was answering, which is no fault of this type.
        if (begun.length > 0 && !isHookFailure) throw error;
        const failure = this.noteFailure(name, challenge.type, error);
        if (!isHookFailure) this.lastFailedName = name;
        if (!isHookFailure || challenge === candidates.at(-1)) throw failure;
      }
    }
  }

  /** Clears the record of a DNS challenge that a killed process saw through, and could not clear. */
  async clearLeftovers(url: string): Promise<void> {
    if (!this.job.dnsHook) return;
    const authorization = await this.read(url);
    const used = authorization.challenges.find(({ type, status }) => type === "dns-01" && /valid$/.test(status));
    if (used) await this.clear(this.job.dnsHook, txtRecord(authorization, await this.keyAuthorization(used)));
  }

  private async read(url: string): Promise<resources.Authorization> {
    const authorization = bodyOf(await read(this.session, url), resources.authorization);
    const name = nameOf(authorization);
    if (this.typesLeft.has(name)) return authorization;
    throw new AcmeError("refused", `the authority asks for proof of ${name}, which was not ordered`);
  }

  private noteFailure(name: string, type: string, error: AcmeError): AcmeError {
    // A name with no address fails both of the types that connect to it.
    const hasNoAddress = type !== "dns-01" && error.problemType === "dns";
    const left = this.typesLeft.get(name)?.filter((other) => (hasNoAddress ? other === "dns-01" : other !== type));
    this.typesLeft.set(name, left ?? []);
    const failure = new AcmeError(error.kind, `${type}: ${error.message}`, error);
    this.failures.push(failure);
    return failure;
  }

  private keyAuthorization({ token }: Offered): Promise<string> {
    if (!token || !/^[\w-]{1,512}$/.test(token)) throw new AcmeError("refused", "a challenge's token is not base64url");
    return this.session.keyAuthorization(token);
  }

  private async answer(url: string, authorization: resources.Authorization, offered: Offered): Promise<void> {
    const keyAuthorization = await this.keyAuthorization(offered);
    const { dnsHook } = this.job;
    if (offered.type === "dns-01" && dnsHook) {
      const record = txtRecord(authorization, keyAuthorization);
      try {
        await runDnsHook(dnsHook, "set", record, { signal: this.session.signal });
        return await this.awaitVerdict(url, offered);
      } finally {
        await this.clear(dnsHook, record);
      }
    }
    const name = nameOf(authorization);
    const challenge: Challenge =
      offered.type === "http-01"
        ? { type: "http-01", name, token: offered.token ?? "", keyAuthorization }
        : { type: "tls-alpn-01", name, identity: await alpnIdentity(name, keyAuthorization) };
    try {
      await this.host.offer(challenge);
      await this.awaitVerdict(url, offered);
    } finally {
      this.host.withdraw(challenge);
    }
  }

  private async awaitVerdict(url: string, offered: Offered): Promise<void> {
    const started = offered.status === "pending" ? await this.session.post(offered.url, {}) : undefined;
    const authorization = await poll(this.session, url, resources.authorization, ["pending", "processing"], started);
    if (authorization.status !== "valid") throw authorizationError(authorization);
  }

  /** A record that stays does not spoil the certificate. */
  private clear(dnsHook: string, record: TxtRecord): Promise<void> {
    return runDnsHook(dnsHook, "clear", record).catch((error: unknown) => this.host.warn(messageOf(error)));
  }
}

function nameOf({ identifier, wildcard }: resources.Authorization): string {
  return `${wildcard ? "*." : ""}${identifier.value.toLowerCase()}`;
}

function txtRecord(authorization: resources.Authorization, keyAuthorization: string): TxtRecord {
  return {
    name: `_acme-challenge.${nameOf(authorization).replace(/^\*\./, "")}`,
    value: createHash("sha256").update(keyAuthorization).digest("base64url"),
  };
}

function authorizationError(authorization: resources.Authorization): AcmeError {
  const detail = `the authorization for ${nameOf(authorization)} is ${authorization.status}`;
  return problemError(authorization.challenges.find(({ error }) => error)?.error ?? { detail }, "validation");
}
