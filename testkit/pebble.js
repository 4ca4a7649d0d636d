import { once } from "node:events";
import { writeFileSync } from "node:fs";
import https from "node:https";
import net from "node:net";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { freePort } from "../scripts/free-port.js";
import { ensurePebble } from "../scripts/pebble.js";
import { makeCertificate } from "./certificates.js";
import { temporaryDirectory } from "./files.js";
import { Program } from "./processes.js";
import { eventually } from "./waiting.js";

const DAY_SECONDS = 86_400;
const loopback = (port) => `127.0.0.1:${port}`;

function listensOn(port) {
  const socket = net.connect(port, "127.0.0.1");
  return once(socket, "connect")
    .then(
      () => true,
      () => false,
    )
    .finally(() => socket.destroy());
}

/** A real Pebble on loopback. Its only DNS server is its own, where every name is 127.0.0.1 until `dns` says otherwise. */
class Pebble {
  /** The running `Program`, with Pebble's log. */
  server;
  /** For `acme.directory`. */
  directory;
  /** For `acme.ca`: what Pebble's own HTTPS is trusted by, as text and as a file. */
  ca;
  caFile;
  /** What the certificates that it issues are trusted by. */
  root;
  /** Where it looks for the answers to HTTP-01 and TLS-ALPN-01. */
  httpPort;
  tlsPort;
  /** For `acme.dns_hook`. */
  dnsHook;
  #dnsServer;
  #ports;
  #start;

  async setUp({ httpPort, tlsPort, validity, profiles, eab, blocked, retryAfter, badNonces = 0, reuse = 0, env }) {
    const programs = await ensurePebble();
    const [acme, management, dns, dnsManagement] = await Promise.all(Array.from({ length: 4 }, freePort));
    const { certFile, keyFile, caFile, ca } = makeCertificate();
    const folder = temporaryDirectory();
    this.#ports = { acme, management, dnsManagement };
    Object.assign(this, { ca, caFile, directory: `https://${loopback(acme)}/dir` });
    this.httpPort = httpPort ?? (await freePort());
    this.tlsPort = tlsPort ?? (await freePort());

    this.dnsHook = join(folder, "dns-hook");
    const body = String.raw`"{\"host\":\"$2.\",\"value\":\"$3\"}"`;
    const script = `exec curl -fsS --noproxy '*' -d ${body} "http://${loopback(dnsManagement)}/$1-txt"`;
    writeFileSync(this.dnsHook, `#!/bin/sh\n${script}\n`, { mode: 0o755 });

    // Each of its servers binds every address unless it is given one, or is turned off.
    this.#dnsServer = new Program(programs.challtestsrv, [
      ...["-http01=", "-https01=", "-tlsalpn01=", "-doh=", "-defaultIPv6=", "-defaultIPv4=127.0.0.1"],
      ...[`-dnsserver=${loopback(dns)}`, `-management=${loopback(dnsManagement)}`],
    ]);

    const lifetimes = Object.entries(profiles ?? { default: validity ?? 90 * DAY_SECONDS });
    const pebble = {
      listenAddress: loopback(acme),
      managementListenAddress: loopback(management),
      certificate: certFile,
      privateKey: keyFile,
      httpPort: this.httpPort,
      tlsPort: this.tlsPort,
      keyAlgorithm: "ecdsa",
      externalAccountBindingRequired: eab !== undefined,
      externalAccountMACKeys: eab && { [eab.keyId]: eab.hmacKey },
      domainBlocklist: blocked,
      retryAfter: { authz: retryAfter, order: retryAfter },
      profiles: Object.fromEntries(
        lifetimes.map(([name, validityPeriod]) => [name, { description: name, validityPeriod }]),
      ),
    };
    const configFile = join(folder, "pebble.json");
    writeFileSync(configFile, JSON.stringify({ pebble }));
    const behaviour = { PEBBLE_VA_NOSLEEP: "1", PEBBLE_WFE_NONCEREJECT: badNonces, PEBBLE_AUTHZREUSE: reuse, ...env };
    const args = ["-config", configFile, "-dnsserver", loopback(dns), "-strict"];
    this.#start = () => new Program(programs.pebble, args, { env: behaviour });
    await Promise.all([this.start(), this.#listening(this.#dnsServer, dns, dnsManagement)]);
  }

  async #listening(program, ...ports) {
    const what = () => `Pebble to listen\n${program.stdout}${program.stderr}`;
    for (const port of ports) await eventually(() => listensOn(port), what);
  }

  /** After `stop`, it comes back on the same ports, with a new `root`, and with no accounts or orders. */
  async start() {
    this.server = this.#start();
    await this.#listening(this.server, this.#ports.acme, this.#ports.management);
    this.root = await this.#manage("/roots/0");
  }

  async stop() {
    await this.server?.close();
  }

  async close() {
    await Promise.all([this.stop(), this.#dnsServer?.close()]);
  }

  /** The `acme` section of a daemon's settings. */
  get settings() {
    return { email: "ops@example.com", directory: this.directory, ca: this.caFile };
  }

  /** How many orders its log has shown since `start`. */
  get orderCount() {
    return this.server.stdout.match(/Added order "/g)?.length ?? 0;
  }

  /** Calls the DNS server's API, as in `dns("set-servfail", { host })` or `dns("add-a", { host, addresses })`. */
  async dns(action, body) {
    const url = `http://${loopback(this.#ports.dnsManagement)}/${action}`;
    const response = await fetch(url, { method: "POST", body: JSON.stringify(body) });
    const answer = await response.text();
    if (!response.ok) throw new Error(`${action}: ${response.status} ${answer}`);
    return answer;
  }

  /** Sets what ARI says of a certificate: `{ start, end }` in milliseconds, or any text. */
  async setRenewalInfo(chain, info) {
    const ARIResponse =
      typeof info === "string"
        ? info
        : JSON.stringify({ suggestedWindow: { start: new Date(info.start), end: new Date(info.end) } });
    await this.#manage("/set-renewal-info/", JSON.stringify({ Certificate: chain, ARIResponse }));
  }

  async #manage(path, body) {
    const options = { method: body ? "POST" : "GET", ca: this.ca, agent: false, headers: { "user-agent": "test" } };
    const request = https.request(`https://${loopback(this.#ports.management)}${path}`, options).end(body);
    const [response] = await once(request, "response");
    const answer = await text(response);
    if (response.statusCode !== 200) throw new Error(`${path}: ${response.statusCode} ${answer}`);
    return answer;
  }
}

/**
 * Starts a Pebble that ends with the test `t`.
 * @param {object} [options]
 * @param {number} [options.httpPort] Where it validates HTTP-01. By default a free port, for the router to take.
 * @param {number} [options.tlsPort] The same for TLS-ALPN-01.
 * @param {number} [options.validity] The life of its certificates, in seconds.
 * @param {Record<string, number>} [options.profiles] A life for each profile. An order that names none gets any.
 * @param {{ keyId: string, hmacKey: string }} [options.eab] The external account that it requires.
 * @param {string[]} [options.blocked] Names that it refuses.
 * @param {number} [options.retryAfter] The seconds that it has a client wait between polls.
 * @param {number} [options.badNonces] The percentage of good nonces that it rejects.
 * @param {number} [options.reuse] The percentage of valid authorizations that it uses again. At 0 it is still one in 100, so
 *   a renewal cannot be counted on to need a challenge.
 * @param {object} [options.env]
 */
export async function startPebble(t, options = {}) {
  const pebble = new Pebble();
  t.teardown(() => pebble.close());
  await pebble.setUp(options);
  return pebble;
}
