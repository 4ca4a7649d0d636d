import type { TlsIdentity } from "../../config/tls-settings.js";
import type { Client } from "./client.js";
import { AcmeError, hasKind } from "./error.js";
import { newKey, type OrderHost, type OrderJob, type OrderProgress } from "./job.js";
import { poll, read } from "./poll.js";
import * as resources from "./resources.js";
import { bodyOf, locationOf, problemError, type Response } from "./response.js";
import { Session } from "./session.js";
import { Validation, type ValidationHost } from "./validation.js";
import { certificateRequest, issuedIdentity, renewalId } from "./x509.js";

/** Takes one job from an order to its certificate (RFC 8555 section 7.4). */
export class Issuance {
  private readonly session: Session;
  private readonly validation: Validation;

  constructor(
    private readonly client: Client,
    private readonly job: OrderJob,
    private readonly host: OrderHost & ValidationHost,
    signal: AbortSignal,
  ) {
    this.session = new Session(client, job.authority, job.account, (account) => host.onAccount(account), signal);
    this.validation = new Validation(this.session, job, host);
  }

  async run(): Promise<TlsIdentity> {
    try {
      return (await this.resume()) ?? (await this.orderByEachType());
    } catch (error) {
      if (!(error instanceof AcmeError)) throw error;
      // The first type's failure is the one that an operator is most likely to mend.
      const reasons = new Set([...this.validation.failures, error]);
      throw new AcmeError(error.kind, [...reasons].map(({ message }) => message).join("; then "), error);
    }
  }

  /** Null if a new order is needed: there is none to resume, or it is another authority's, forgotten or spoilt. */
  private async resume(): Promise<TlsIdentity | null> {
    const { resume, names } = this.job;
    if (!resume || !URL.canParse(resume.url)) return null;
    if (new URL(resume.url).origin !== new URL((await this.client.directory()).newOrder).origin) return null;
    try {
      const order = bodyOf(await read(this.session, resume.url), resources.order);
      const ordered = order.identifiers.map(({ value }) => value.toLowerCase());
      if (String(ordered.sort()) !== String(names.toSorted())) return null;
      for (const url of order.authorizations) await this.validation.clearLeftovers(url);
      return await this.finish(resume, order);
    } catch (error) {
      if (!hasKind(error, "refused", "validation")) throw error;
      if (this.validation.failures.length > 0 && !this.validation.shouldOrderAgain()) throw error;
      return null;
    }
  }

  private async orderByEachType(): Promise<TlsIdentity> {
    for (;;) {
      const response = await this.place();
      const progress = { url: locationOf(response), key: newKey() };
      await this.host.onProgress(progress);
      try {
        return await this.finish(progress, bodyOf(response, resources.order));
      } catch (error) {
        if (!this.validation.shouldOrderAgain()) throw error;
      }
    }
  }

  private async place(): Promise<Response> {
    const { names, authority } = this.job;
    const { newOrder, renewalInfo, meta } = await this.client.directory();
    const profile = authority.profile ?? undefined;
    const profiles = Object.keys(meta?.profiles ?? {});
    if (profile && !profiles.includes(profile)) {
      throw new AcmeError(
        "refused",
        `the authority has no profile ${profile}. It has ${profiles.join(", ") || "none"}`,
      );
    }
    const payload = { identifiers: names.map((value) => ({ type: "dns", value })), profile };
    const replaces = renewalInfo && this.job.replaces && renewalId(this.job.replaces);
    try {
      if (replaces) return await this.session.post(newOrder, { ...payload, replaces });
    } catch (error) {
      // Authorities refuse `replaces` with many types of problem, `serverInternal` among them.
      const isRefusal = hasKind(error, "refused", "unreachable") && error.problemType && error.retryAt === null;
      if (!isRefusal) throw error;
    }
    try {
      return await this.session.post(newOrder, payload);
    } catch (error) {
      // This may be about the name or the account. If it is the account, asking for that fails too, and says so.
      if (hasKind(error, "refused") && error.problemType === "unauthorized") await this.session.register();
      throw error;
    }
  }

  private async finish({ url, key }: OrderProgress, order: resources.Order): Promise<TlsIdentity> {
    const { session, job } = this;
    if (order.status === "pending") {
      // In turn, since a wildcard and its base name share the name of their DNS record.
      for (const authorization of order.authorizations) await this.validation.authorize(authorization);
      order = bodyOf(await read(session, url), resources.order);
      if (order.status === "pending") order = await poll(session, url, resources.order, ["pending"]);
    }
    let finalized: Response | undefined;
    if (order.status === "ready") {
      finalized = await session.post(order.finalize, { csr: await certificateRequest(job.names, key) });
      order = bodyOf(finalized, resources.order);
    }
    const waiting = ["ready", "processing"];
    if (waiting.includes(order.status)) order = await poll(session, url, resources.order, waiting, finalized);
    if (order.status !== "valid" || !order.certificate) {
      const detail = `the order is ${order.status}, with no certificate`;
      const { message, kind, problemType } = problemError(order.error ?? { detail }, "refused");
      // This order is over, whatever the cause, so the error must not say that it can be resumed.
      throw new AcmeError(kind === "unreachable" ? "refused" : kind, message, { problemType });
    }
    return issuedIdentity((await read(session, order.certificate)).body, key, job.names);
  }
}
