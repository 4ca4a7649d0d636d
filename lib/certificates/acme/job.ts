// What the master asks of the ACME process. The master loads this file, so it imports no package.
import { generateKeyPairSync } from "node:crypto";
import type { Challenge } from "./challenge.js";

export type ChallengeType = Challenge["type"] | "dns-01";

export interface Authority {
  directory: string;
  /** PEM that its HTTPS is trusted by, besides Node's authorities. */
  ca: string | null;
  email: string;
  profile: string | null;
  /** `hmacKey` is base64url. */
  eab: { keyId: string; hmacKey: string } | null;
}

export interface Account {
  /** PEM, on P-256. */
  key: string;
  /** Null until it is registered. */
  url: string | null;
}

/** All that another process needs to finish an order. */
export interface OrderProgress {
  url: string;
  /** The key of the certificate to come, as PEM. */
  key: string;
}

export interface OrderJob {
  authority: Authority;
  account: Account;
  names: string[];
  /** In the order to try them. A failed validation ends its order, so each further type costs another. */
  challengeTypes: ChallengeType[];
  dnsHook: string | null;
  /** The chain that is being renewed, as PEM. */
  replaces: string | null;
  resume: OrderProgress | null;
}

/** An order waits for each promise, and fails if one is rejected. */
export interface OrderHost {
  offer(challenge: Challenge): Promise<void>;
  withdraw(challenge: Challenge): void;
  /** The account has a new URL. */
  onAccount(account: Account): Promise<void>;
  /** Called once for each order that is placed. */
  onProgress(progress: OrderProgress): Promise<void>;
}

/** When the authority would have a certificate renewed, and when to ask it again. */
export interface RenewalInfo {
  start: number;
  end: number;
  retryAt: number;
}

/** A key for an account or a certificate, as PEM. */
export function newKey(): string {
  return generateKeyPairSync("ec", {
    namedCurve: "P-256",
    publicKeyEncoding: { type: "spki", format: "pem" },
    privateKeyEncoding: { type: "pkcs8", format: "pem" },
  }).privateKey;
}

export function newAccount(): Account {
  return { key: newKey(), url: null };
}
