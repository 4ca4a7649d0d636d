import { closedPort, startApp, startRawBackend } from "./backends.js";
import { makeCertificate } from "./certificates.js";
import { spawnDaemon } from "./daemon.js";
import { switchingProtocols } from "./frames.js";
import { FEATURES, FRONTS, HTTP1_FRONTS } from "./fronts.js";
import { formatHead } from "./messages.js";
import { eachTransport, TRANSPORTS } from "./transports.js";

let hostsNamed = 0;
let certificate;

/** What one case works with: a daemon that it shares, a front, and a host name of its own. */
export class Stage {
  host = `case${++hostsNamed}.test`;
  #t;
  #suite;

  constructor(t, suite, daemon, front) {
    this.#t = t;
    this.#suite = suite;
    this.daemon = daemon;
    this.front = front;
  }

  route(...targets) {
    return this.daemon.addRoute(this.host, ...targets);
  }

  /** A step-by-step backend on this case's host. */
  async backend({ uri = this.host, ...options } = {}) {
    const backend = await startRawBackend(this.#t, options);
    await this.daemon.addRoute(uri, backend);
    return backend;
  }

  /** An ordinary app on this case's host. */
  async app({ uri = this.host, ...options } = {}) {
    const app = await startApp(this.#t, options);
    await this.daemon.addRoute(uri, app);
    return app;
  }

  /** It is held as long as the daemon runs: a later case that got the same port would find it resting. */
  closedPort() {
    return closedPort(this.#suite);
  }

  #own(connection) {
    this.#t.teardown(() => connection.close());
    return connection;
  }

  async connect(options) {
    return this.#own(await this.front.connect(this.daemon, options));
  }

  /** Begins a request on a connection of its own. */
  async send(request) {
    return (await this.connect()).send({ host: this.host, ...request });
  }

  /** A whole exchange on a connection of its own. */
  async fetch({ localAddress, ...request } = {}) {
    const session = await this.connect({ localAddress });
    const response = await session.send({ host: this.host, ...request }).response();
    session.close();
    return response;
  }

  async #reach(start) {
    const backend = await this.backend();
    const client = await start();
    const peer = await backend.accept();
    return { ...client, backend, peer, received: await peer.readHead() };
  }

  /** Takes a request as far as a new raw backend. `peer` is the backend's end, and `received` the head that it read. */
  begin(request) {
    return this.#reach(async () => {
      const session = await this.connect();
      return { session, call: session.send({ host: this.host, ...request }) };
    });
  }

  /** As `begin`, with a WebSocket handshake. */
  beginHandshake(request) {
    return this.#reach(async () => {
      const session = await this.connect();
      return { session, call: session.openWebSocket({ host: this.host, ...request }) };
    });
  }

  /** An open WebSocket between `client` and `peer`. */
  async tunnel() {
    const { call, peer, received, backend } = await this.beginHandshake();
    peer.write(switchingProtocols(received));
    return { client: await call.tunnel(), peer, backend };
  }

  /** A raw connection, on a front that speaks HTTP/1. Sends `parts`, if there are any. */
  async raw(...parts) {
    const wire = this.#own(await this.front.open(this.daemon));
    if (parts.length > 0) wire.write(...parts);
    return wire;
  }

  /** As `begin`, with bytes sent on the raw connection `client`. */
  beginRaw(...parts) {
    return this.#reach(async () => ({ client: await this.raw(...parts) }));
  }

  /** The text of a request head for this case's host. */
  head(line = "GET / HTTP/1.1", fields) {
    return formatHead(line, { Host: this.host, ...fields });
  }

  /** The first access line for this case's host that has these fields. */
  logged(fields) {
    return this.daemon.waitForLog({ host: this.host, ...fields });
  }
}

/**
 * Runs cases on both transports, with one daemon for each. A case is `name: async (t, stage) => {}`.
 * Those in `everyFront` use only the front-neutral client; those in `http1` may write HTTP/1 themselves.
 * `fronts` replaces the fronts that `everyFront` runs on.
 * With `together` the two transports run side by side, and with `concurrently` their cases do as well. The cases of
 * `afterwards` begin when the others are done on both.
 */
export function runCases(
  t,
  { settings, fronts = FRONTS, concurrently = false, together = concurrently, afterwards = {}, ...cases },
) {
  if (together) t.jobs = TRANSPORTS.length;
  const firstRounds = [];
  eachTransport(t, async (suite, transport) => {
    certificate ??= makeCertificate();
    // Cases that expect a pooled connection must find it however slow the machine is.
    const timeouts = { backend_idle: "2m", ...settings?.timeouts };
    const options = { transport, certificate, settings: { http2_websockets: true, ...settings, timeouts } };
    const daemon = spawnDaemon(suite, options);

    if (concurrently) suite.jobs = 64;
    const schedule = (fronts, table) =>
      fronts.flatMap((front) =>
        Object.entries(table)
          .filter(([, body]) => !body.needs?.some((feature) => front.lacks.includes(feature)))
          .map(([name, body]) =>
            suite.test(`${front.name}: ${name}`, (t) => body(t, new Stage(t, suite, daemon, front))),
          ),
      );
    const run = ({ everyFront = {}, http1 = {} }) =>
      Promise.all([...schedule(fronts, everyFront), ...schedule(HTTP1_FRONTS, http1)]);
    const firstRound = daemon.ready().then(async () => {
      daemon.workerPids = (await daemon.status()).workers.map(({ pid }) => pid);
      await run(cases);
    });
    firstRounds.push(firstRound);
    await firstRound;
    await Promise.allSettled(firstRounds);
    await run(afterwards);

    const pids = (await daemon.status()).workers.map(({ pid }) => pid);
    suite.same(pids, daemon.workerPids, "no worker died");
    const errors = daemon.logs.filter(({ level }) => level >= 50);
    suite.same(errors, [], "the router logged no fault of its own");
  });
}

/** The same cases, to run only on fronts that have `feature`. */
export function needing(feature, cases) {
  if (!FEATURES.includes(feature)) throw new Error(`${feature} is not one of ${FEATURES.join(", ")}`);
  const mark = (body) => Object.assign((t, stage) => body(t, stage), { needs: [...(body.needs ?? []), feature] });
  return Object.fromEntries(Object.entries(cases).map(([name, body]) => [name, mark(body)]));
}

/** Makes a case of each row of a table: `body(t, stage, row)`. `title` is put before each row's name. */
export function casesFrom(title, rows, body) {
  const entries = Array.isArray(rows) ? rows.map((row) => [JSON.stringify(row), row]) : Object.entries(rows);
  return Object.fromEntries(entries.map(([name, row]) => [`${title} ${name}`, (t, stage) => body(t, stage, row)]));
}
