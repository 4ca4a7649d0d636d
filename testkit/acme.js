// What stands around an `AcmeProcess` in place of a router.
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import http from "node:http";
import { join } from "node:path";
import tls from "node:tls";
import { newAccount } from "#lib/certificates/acme/job";
import { temporaryDirectory } from "./files.js";

/** A job for `names` at anything with a `directory` and a `ca`. */
export function jobAt({ directory, ca }, names, { authority, ...rest } = {}) {
  return {
    authority: { directory, ca, email: "ops@example.com", profile: null, eab: null, ...authority },
    account: newAccount(),
    names: [names].flat(),
    challengeTypes: ["http-01"],
    dnsHook: null,
    replaces: null,
    resume: null,
    ...rest,
  };
}

/** An `OrderHost` that records what it is told, and keeps its challenges in `offered`. */
export function recordingHost(offered = new Set(), overrides = {}) {
  const seen = { types: [], accounts: [], orders: [] };
  return {
    ...seen,
    offered,
    async offer(challenge) {
      seen.types.push(challenge.type);
      offered.add(challenge);
    },
    withdraw: (challenge) => offered.delete(challenge),
    onAccount: async (account) => seen.accounts.push(account),
    onProgress: async (progress) => seen.orders.push(progress),
    ...overrides,
  };
}

/** Answers Pebble with the challenges in the set that it returns. HTTP is refused for names that begin `no-http`. */
export async function answerChallenges(t, { httpPort, tlsPort }) {
  const offered = new Set();
  const plain = http.createServer(({ url, headers }, response) => {
    const found = [...offered].find(({ token }) => url === `/.well-known/acme-challenge/${token}`);
    if (!found || headers.host.startsWith("no-http")) response.statusCode = 404;
    response.end(found?.keyAuthorization);
  });
  const secure = tls.createServer({
    ALPNProtocols: ["acme-tls/1"],
    SNICallback(wanted, done) {
      const { identity } = [...offered].find(({ name, identity }) => identity && name === wanted) ?? {};
      done(null, identity && tls.createSecureContext({ cert: identity.chain, key: identity.key }));
    },
  });
  secure.on("secureConnection", (socket) => socket.on("error", () => {}).resume());
  await Promise.all([
    once(plain.listen(httpPort, "127.0.0.1"), "listening"),
    once(secure.listen(tlsPort, "127.0.0.1"), "listening"),
  ]);
  t.teardown(() => void [plain.close(), secure.close()]);
  return offered;
}

/** A DNS hook that notes its arguments, and then runs `script`. `calls()` gives a list of them for each call. */
export function recordingHook(script) {
  const folder = temporaryDirectory();
  const [command, notes] = [join(folder, "hook"), join(folder, "calls")];
  writeFileSync(notes, "");
  writeFileSync(command, `#!/bin/sh\nprintf '%s\\t%s\\t%s\\n' "$@" >>${notes}\n${script}\n`, { mode: 0o755 });
  const calls = () =>
    readFileSync(notes, "utf8")
      .split("\n")
      .filter(Boolean)
      .map((line) => line.split("\t"));
  return { command, folder, calls, actions: () => calls().map(([action]) => action) };
}

/** The error that a promise is rejected with. */
export function rejectionOf(promise) {
  return promise.then(
    () => Promise.reject(new Error("it did not fail")),
    (error) => error,
  );
}
