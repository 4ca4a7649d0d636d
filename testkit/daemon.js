import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { createSecureContext } from "node:tls";
import { ControlClient } from "#lib/processes/ipc/control-client";
import { callCommand } from "./command.js";
import { temporaryDirectory } from "./files.js";
import { asksForAcme, withoutPublicAuthority } from "./no-authority.js";
import { Program, ROUTER2G, runCommand } from "./processes.js";
import { connect } from "./wire.js";

const DEFAULT_FLAGS = { "--bind": "127.0.0.1", "--port": "0", "--status-port": "0" };

function toTarget(target) {
  if (typeof target !== "string") return { host: target.host, port: target.port };
  const [, host, port] = /^\[?(.*?)\]?:(\d+)$/.exec(target);
  return { host, port: Number(port) };
}

/** The real `router2g start`, on loopback, with a state directory of its own. */
export class Daemon extends Program {
  #context;

  /**
   * @param {object} [options]
   * @param {object} [options.settings] Keys of the configuration file. There is one worker unless they say otherwise.
   * @param {"native" | "portable" | "auto"} [options.transport]
   * @param {{ certFile: string, keyFile: string, ca: string }} [options.certificate] Turns TLS on.
   * @param {string[]} [options.args] More flags. One given here replaces its default.
   * @param {string} [options.stateDir] To start again on an earlier daemon's state.
   * @param {string[]} [options.wrapper] A command that executes the rest, such as `["prlimit", "--nofile=256"]`.
   * @param {boolean} [options.allAddresses] Leaves `--bind` out.
   * @param {string} [options.program] The `bin/router2g` of another installation.
   * @param {object} [options.env]
   * @param {number} [options.stdout] A file descriptor. `ready()` cannot be used with it.
   */
  constructor({
    settings,
    transport,
    certificate,
    args = [],
    stateDir,
    wrapper = [],
    allAddresses,
    program = ROUTER2G,
    env,
    ...spawnOptions
  } = {}) {
    const directory = temporaryDirectory();
    const configFile = join(directory, "router2g.json");
    const tls = certificate && { port: 0, cert: certificate.certFile, key: certificate.keyFile };
    settings = withoutPublicAuthority(settings, asksForAcme(args, env));
    writeFileSync(configFile, JSON.stringify({ router2g: 1, workers: 1, transport, tls, ...settings }));
    stateDir ??= join(directory, "state");

    const defaults = Object.entries(DEFAULT_FLAGS).filter(
      ([flag]) => !args.includes(flag) && !(allAddresses && flag === "--bind"),
    );
    const flags = ["--config", configFile, "--state-dir", stateDir, ...defaults.flat(), ...args.map(String)];
    const [command, ...rest] = [...wrapper, process.execPath, program, "start", ...flags];
    super(command, rest, { ...spawnOptions, env });
    Object.assign(this, { directory, configFile, stateDir, certificate, control: new ControlClient(stateDir) });
  }

  /** Waits until it serves, and sets `listeners`, `port`, `tlsPort` and `statusPort`. */
  async ready() {
    const { listeners } = await this.waitForLog("ready");
    this.listeners = listeners;
    this.port = listeners.http?.port;
    this.tlsPort = listeners.https?.port;
    this.statusPort = listeners.status?.port;
    return this;
  }

  /** Runs a command against this daemon, in this process, as in `daemon.run("route", "add", uri, target)`. */
  run(...args) {
    return callCommand([...args, "--state-dir", this.stateDir]);
  }

  /** As `run`, by the real program. */
  runProgram(...args) {
    return runCommand(args, { env: { ROUTER2G_STATE_DIR: this.stateDir } });
  }

  status() {
    return this.control.call("status", {});
  }

  /** Returns once every worker has the route. A target is `host:port`, or anything with `host` and `port`. */
  async addRoute(uri, ...targets) {
    for (const target of targets) await this.control.call("route-add", { uri, target: toTarget(target) });
  }

  async removeRoute(uri, target) {
    await this.control.call("route-remove", { uri, target: target && toTarget(target) });
  }

  /** A raw connection to the plain port. */
  connect(options) {
    return connect({ port: this.port, ...options });
  }

  /** A raw connection to the TLS port, with its certificate verified. `options` are those of `tls.connect`. */
  connectTls({ localAddress, ALPNProtocols, ...options } = {}) {
    const ca = this.certificate?.ca;
    // Making a context costs more than a handshake, so connections with no options of their own share one.
    const shared = Object.keys(options).length === 0 && {
      secureContext: (this.#context ??= createSecureContext({ ca })),
    };
    const tls = { ca, servername: "localhost", ALPNProtocols, ...shared, ...options };
    return connect({ port: this.tlsPort, localAddress, tls });
  }

  /** Stops it as an operator would, and returns `{ code, signal, stdout, stderr }`. */
  stop(signal = "SIGTERM") {
    this.signal(signal);
    return this.exited();
  }
}

/** Starts a daemon without waiting for it. It ends with the test `t`. */
export function spawnDaemon(t, options) {
  const daemon = new Daemon(options);
  t.teardown(() => daemon.close());
  return daemon;
}

/** Starts a daemon and waits until it serves. It ends with the test `t`. */
export function startDaemon(t, options) {
  return spawnDaemon(t, options).ready();
}
