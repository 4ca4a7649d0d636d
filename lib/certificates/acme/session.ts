import { createPrivateKey, createPublicKey, type KeyObject } from "node:crypto";
import { calculateJwkThumbprint, FlattenedSign, type JWK } from "jose";
import { type Client, nonceOf } from "./client.js";
import { AcmeError, hasKind } from "./error.js";
import type { Account, Authority } from "./job.js";
import { locationOf, type Response, responseError } from "./response.js";

const MOST_BAD_NONCES = 20;

/** By directory and key. An external account can often be bound only once, so jobs that start together register once. */
const registrations = new Map<string, Promise<string>>();

/** The signed requests of one job (RFC 8555 sections 6.2 to 6.5, and 7.3). */
export class Session {
  private readonly key: KeyObject;
  private readonly jwk: JWK;

  constructor(
    readonly client: Client,
    private readonly authority: Authority,
    private account: Account,
    private readonly onAccount: (account: Account) => Promise<void>,
    readonly signal: AbortSignal,
  ) {
    this.key = accountKey(account.key);
    this.jwk = createPublicKey(this.key).export({ format: "jwk" });
  }

  async keyAuthorization(token: string): Promise<string> {
    return `${token}.${await calculateJwkThumbprint(this.jwk)}`;
  }

  /** With no payload it is a POST-as-GET. It registers an account that is new, or that the authority has forgotten. */
  async post(url: string, payload?: object): Promise<Response> {
    try {
      return await this.send(url, { kid: this.account.url ?? (await this.register()) }, payload, this.signal);
    } catch (error) {
      if (!hasKind(error, "account") || error.problemType !== "accountDoesNotExist") throw error;
      return this.send(url, { kid: await this.register() }, payload, this.signal);
    }
  }

  /** Asks for the account by its key, which an authority refuses if the account is deactivated. */
  async register(): Promise<string> {
    const id = `${this.authority.directory} ${this.jwk.x}`;
    let registration = registrations.get(id);
    if (!registration) {
      registration = this.newAccount().finally(() => registrations.delete(id));
      registrations.set(id, registration);
    }
    const url = await registration;
    if (url !== this.account.url) await this.onAccount((this.account = { key: this.account.key, url }));
    return url;
  }

  /** Other jobs may wait for it, so this job's signal does not end it. */
  private async newAccount(): Promise<string> {
    const { email, eab } = this.authority;
    const { newAccount: url, meta } = await this.client.directory();
    const externalAccountBinding = eab
      ? await new FlattenedSign(Buffer.from(JSON.stringify(this.jwk)))
          .setProtectedHeader({ alg: "HS256", kid: eab.keyId, url })
          .sign(Buffer.from(eab.hmacKey, "base64url"))
      : undefined;
    const payload = { termsOfServiceAgreed: true, contact: [`mailto:${email}`], externalAccountBinding };
    try {
      return locationOf(await this.send(url, { jwk: this.jwk }, payload));
    } catch (error) {
      if (!hasKind(error, "refused", "account")) throw error;
      const mend = meta?.externalAccountRequired && !eab ? " (set `acme.eab`, or `acme.fallback_eab`)" : "";
      throw new AcmeError("account", error.message + mend, error);
    }
  }

  private async send(
    url: string,
    signer: { kid: string } | { jwk: JWK },
    payload?: object,
    signal?: AbortSignal,
  ): Promise<Response> {
    const bytes = Buffer.from(payload ? JSON.stringify(payload) : "");
    let nonce: string | null = null;
    for (let tries = 1; ; tries++) {
      nonce ??= await this.client.takeNonce(signal);
      const jws = await new FlattenedSign(bytes)
        .setProtectedHeader({ alg: "ES256", nonce, url, ...signer })
        .sign(this.key);
      const response = await this.client.exchange("POST", url, signal, JSON.stringify(jws));
      nonce = nonceOf(response);
      const error = response.status >= 300 ? responseError(response) : null;
      if (error?.problemType === "badNonce" && tries < MOST_BAD_NONCES) continue;
      this.client.keepNonce(nonce);
      if (error) throw error;
      return response;
    }
  }
}

function accountKey(pem: string): KeyObject {
  try {
    const key = createPrivateKey(pem);
    if (key.asymmetricKeyDetails?.namedCurve === "prime256v1") return key;
  } catch {
    // Reported below.
  }
  throw new AcmeError("local", "the account's key is damaged, or is not on P-256");
}
