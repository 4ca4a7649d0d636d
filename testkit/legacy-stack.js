import { readFileSync, writeFileSync } from "node:fs";
import http from "node:http";
import { join } from "node:path";
import { promisify } from "node:util";
import { execFile } from "node:child_process";
import { setTimeout as sleep } from "node:timers/promises";
import { ensureNginx } from "../scripts/nginx.js";
import { closedPort, listen } from "./backends.js";
import { temporaryDirectory } from "./files.js";
import { spawnCommand } from "./processes.js";
import { eventually } from "./waiting.js";

/** The old router takes this long to ask for its routes, and answers 404 meanwhile. */
const SLOW_START_MS = 300;

/** Registers `uri` whenever a router announces itself, and at no other time. */
export async function publishApp(bus, uri, { host, port }) {
  const client = await bus.connect();
  const callback = () => client.publish("router.register", JSON.stringify({ host, port, uris: [uri] }));
  client.subscribe("router.start", { callback });
  await client.flush();
}

/** A router that the bus feeds. `/warm` on its second port starts it, and `/stop` makes it forget every route. */
async function startOldRouter(t, bus) {
  const routes = new Map();
  let client;
  const proxy = http.createServer((request, response) => {
    const target = routes.get(request.headers.host);
    if (!target) return response.writeHead(404).end();
    const forward = (answer) => answer.pipe(response.writeHead(answer.statusCode, { "X-Stack": "legacy" }));
    http.get({ ...target, path: request.url, agent: false }, forward).on("error", () => response.writeHead(502).end());
  });
  const onRegister = (_error, message) => {
    const { host, port, uris } = message.json();
    for (const uri of uris) routes.set(uri, { host, port });
  };
  const control = http.createServer(async (request, response) => {
    await client?.close();
    routes.clear();
    if (request.url === "/warm") {
      client = await bus.connect();
      client.subscribe("router.register", { callback: onRegister });
      await sleep(SLOW_START_MS);
      client.publish("router.start", "{}");
      await eventually(() => routes.size > 0, "the old router's routes");
    }
    response.end();
  });
  return { proxy: await listen(t, proxy, {}), control: await listen(t, control, {}) };
}

function nginxConfiguration({ port, statusPort }, upstream) {
  const temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map((name) => `${name}_temp_path temporary;`);
  return `
    ${process.getuid() === 0 ? "user root;" : ""}
    pid nginx.pid;
    error_log error.log;
    events {}
    http {
      access_log off;
      ${temporary.join(" ")}
      server {
        listen 127.0.0.1:${port};
        location / { proxy_pass http://${upstream}; proxy_set_header Host $host; }
      }
      server { listen 127.0.0.1:${statusPort}; return 200 "nginx"; }
    }`;
}

/** One router node: a real nginx that holds the proxy's port and the status port, and an old router behind it. */
export class Node {
  /** Starts with the legacy stack serving, and no agent. */
  static async start(t, bus, name) {
    const node = new Node(t, bus, name);
    const { proxy, control } = await startOldRouter(t, bus);
    writeFileSync(join(node.directory, "nginx.conf"), nginxConfiguration(node, proxy.address));
    const nginx = `'${await ensureNginx()}' -p . -c nginx.conf -e error.log`;
    const call = (path) => `curl -fsS --noproxy '*' http://${control.address}${path}`;
    node.commands = {
      prepare: call("/warm"),
      start: nginx,
      stop: `if [ -e nginx.pid ]; then ${nginx} -s quit; fi; while [ -e nginx.pid ]; do sleep 0.02; done; ${call("/stop")}`,
    };
    node.script();
    await promisify(execFile)("sh", ["-c", "sh prepare.sh && sh start.sh"], { cwd: node.directory });
    return node;
  }

  constructor(t, bus, name) {
    // The ports stay bound here, and not listened on, so that no other test is given them during a gap.
    const [port, statusPort] = [closedPort(t).port, closedPort(t).port];
    const directory = temporaryDirectory();
    Object.assign(this, { t, bus, name, port, statusPort, directory, stateDir: join(directory, "state") });
    const stopNginx = () => this.stopNginx();
    t.teardown(stopNginx);
    process.prependListener("exit", stopNginx);
  }

  /** Sets what the agent's three commands do from now on. Those left out work. */
  script(changes = {}) {
    for (const [name, command] of Object.entries({ ...this.commands, ...changes })) {
      writeFileSync(join(this.directory, `${name}.sh`), command);
    }
  }

  async startAgent(...more) {
    const flags = {
      node: this.name,
      nats: this.bus.url,
      bind: "127.0.0.1",
      port: this.port,
      "status-port": this.statusPort,
      "state-dir": this.stateDir,
      workers: 1,
      warmup: "400ms",
      "access-log": "off",
      "legacy-prepare": "sh prepare.sh",
      "legacy-start": "sh start.sh",
      "legacy-stop": "sh stop.sh",
    };
    const args = Object.entries(flags).flatMap(([flag, value]) => [`--${flag}`, value]);
    const agent = spawnCommand(["agent", ...args, ...more], { cwd: this.directory });
    this.t.teardown(() => agent.close());
    this.agent = agent;
    return agent.waitForLog("the agent is ready");
  }

  /** Says which stack answered for `host`, or what went wrong. */
  visit(host = "app.test") {
    return new Promise((resolve) => {
      const onResponse = async (response) => {
        const body = await response.toArray().then(String, (error) => error.code);
        const isRight = response.statusCode === 200 && body === "app";
        resolve(isRight ? (response.headers["x-stack"] ?? "router2g") : `${response.statusCode} ${body}`);
      };
      const options = { host: "127.0.0.1", port: this.port, headers: { host }, agent: false };
      http.get(options, onResponse).on("error", (error) => resolve(error.code));
    });
  }

  stopNginx() {
    try {
      process.kill(Number(readFileSync(join(this.directory, "nginx.pid"), "utf8")) || NaN, "SIGTERM");
    } catch {
      // It is not running.
    }
  }
}

/** Visits a node without pause. The returned function ends that, and gives each run of like answers, in order. */
export function keepVisiting(node) {
  const runs = [];
  let isOn = true;
  const visits = (async () => {
    for (; isOn; await sleep(20)) {
      const answer = await node.visit();
      if (answer !== runs.at(-1)) runs.push(answer);
    }
  })();
  node.t.teardown(() => void (isOn = false));
  return async () => {
    isOn = false;
    await visits;
    return runs;
  };
}
