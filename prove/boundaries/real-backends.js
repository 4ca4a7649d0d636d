// The three real servers. Each answers by `X-Manner` and `X-Size`, and says in `X-Echo` which request it answers.
import { createReadStream, writeFileSync } from "node:fs";
import http from "node:http";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { run } from "../../bench/harness/tools.js";
import { listenersOn } from "../../bench/harness/usage.js";
import { freePort } from "../../scripts/free-port.js";
import { ensureNginx } from "../../scripts/nginx.js";
import { listen } from "../../testkit/backends.js";
import { temporaryDirectory } from "../../testkit/files.js";
import { Program } from "../../testkit/processes.js";
import { eventually } from "../../testkit/waiting.js";
import { decoyResponse, digest, SIZES } from "./payloads.js";

/** @typedef {import("../../testkit/scope.js").Scope} Scope */

/**
 * A request as a backend saw it.
 * @typedef {object} Sighting
 * @property {string} [id] none, if the backend refused the head before it came to that field
 * @property {string} [method]
 * @property {string} [target]
 * @property {string} [digest] of the body, if the backend read it to its end
 */

/**
 * @typedef {object} Backend
 * @property {number} port
 * @property {"http2"} [protocol]
 * @property {string} [version]
 * @property {() => Promise<Sighting[]>} finish once the router has stopped
 */

/**
 * @param {http.IncomingMessage} request
 * @param {http.ServerResponse} response
 */
function answer({ headers }, response) {
  const { "x-vcap-request-id": id, "x-manner": manner } = headers;
  const size = SIZES.find((known) => String(known) === headers["x-size"]) ?? 0;
  const body = decoyResponse(id).repeat(size);
  if (manner === "hint") response.writeEarlyHints({ link: `</${id}>; rel=preload` });
  response.statusCode = { refuse: 403, 204: 204, 304: 304 }[manner] ?? 200;
  response.setHeader("X-Echo", `${id} ${size}`);
  if (manner === "close") response.setHeader("Connection", "close");
  if (manner !== "chunked") return void response.end(body);
  response.write(body);
  response.addTrailers({ "X-After": id });
  response.end();
}

/**
 * @param {Scope} scope
 * @returns {Promise<Backend>}
 */
export async function startNode(scope) {
  const sightings = [];
  const sight = (request) => {
    const sighting = { id: request.headers["x-vcap-request-id"], method: request.method, target: request.url };
    sightings.push(sighting);
    let body = "";
    request.setEncoding("latin1").on("data", (piece) => (body += piece));
    return request.on("end", () => (sighting.digest = digest(body)));
  };
  const server = http.createServer({ keepAliveTimeout: 0 }, (request, response) => {
    sight(request);
    if (["early", "refuse"].includes(request.headers["x-manner"])) answer(request, response);
    else request.on("end", () => answer(request, response));
  });
  server.on("checkExpectation", (request, response) => sight(request) && response.writeHead(417).end());
  server.on("clientError", ({ code }, socket) => {
    if (!code.startsWith("HPE_") || code === "HPE_INVALID_EOF_STATE") return void socket.destroy();
    if (!socket.writableEnded) sightings.push({});
    socket.end("HTTP/1.1 400 Bad Request\r\nConnection: close\r\n\r\n");
  });
  const { port } = await listen(scope, server, {});
  return { port, finish: async () => sightings };
}

/**
 * @param {Scope} scope
 * @param {"http2"} [protocol]
 * @returns {Promise<Backend>}
 */
export async function startGo(scope, protocol) {
  const file = await (goProgram ??= buildGo());
  const program = new Program(file, [], { stdin: "pipe" });
  scope.teardown(() => program.close());
  const { port } = await program.waitForLog("ready");
  const finish = async () => {
    program.child.stdin.end();
    await program.exited();
    return program.logs.slice(1);
  };
  const version = (await run("go", ["env", "GOVERSION"])).stdout.trim();
  return { port, protocol, version, finish };
}

let goProgram;

/** @returns {Promise<string>} */
async function buildGo() {
  const file = join(temporaryDirectory(), "backend");
  await run("go", ["build", "-o", file, fileURLToPath(new URL("backend.go", import.meta.url))]);
  return file;
}

/**
 * Only a location that passes a request on reads its body, so nginx passes those to itself.
 * @param {string} folder
 * @param {number} port
 * @returns {string}
 */
function nginxConfiguration(folder, port) {
  const unit = JSON.stringify(decoyResponse("$http_x_vcap_request_id"));
  const bodies = SIZES.slice(2).map((size, index) => {
    const smaller = SIZES[index + 1];
    return `map "" $units${size} { default "${`$units${smaller}`.repeat(size / smaller)}"; }`;
  });
  const temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map((use) => `${use}_temp_path ${folder};`);
  return `daemon off; master_process off; pid ${folder}/pid; error_log stderr crit; events {}
    http {
      ${temporary.join(" ")}
      map "" $units1 { default ${unit}; }
      ${bodies.join("\n")}
      map $http_x_size $size { default 0; ${SIZES.map((size) => `${size} ${size};`).join(" ")} }
      map $size $body { 0 ""; ${SIZES.slice(1)
        .map((size) => `${size} $units${size};`)
        .join(" ")} }
      log_format sighting escape=json '["$http_x_vcap_request_id","$request","$upstream_status","$request_body"]';
      keepalive_requests 50;
      server {
        listen 127.0.0.1:${port};
        access_log ${folder}/sightings sighting;
        client_max_body_size 4m; client_body_buffer_size 4m;
        add_header X-Echo "$http_x_vcap_request_id $size" always;
        location / {
          if ($http_x_manner = early) { return 200 $body; }
          if ($http_x_manner = refuse) { return 403 $body; }
          proxy_pass http://unix:${folder}/inner;
          proxy_pass_request_body off; proxy_set_header Content-Length ""; proxy_max_temp_file_size 0;
        }
      }
      server {
        listen unix:${folder}/inner;
        access_log off;
        if ($http_x_manner = 204) { return 204; }
        if ($http_x_manner = 304) { return 304; }
        return 200 $body;
      }
    }`;
}

/**
 * @param {string} line
 * @returns {Sighting}
 */
function readNginxLine(line) {
  const [id, request, passedOn, body] = JSON.parse(line);
  const [method, target] = request.split(" ");
  return id === "" ? {} : { id, method, target, digest: passedOn === "" ? undefined : digest(body) };
}

/**
 * @param {Scope} scope
 * @returns {Promise<Backend>}
 */
export async function startNginx(scope) {
  const file = await ensureNginx();
  const [folder, port] = [temporaryDirectory(), await freePort()];
  writeFileSync(join(folder, "nginx.conf"), nginxConfiguration(folder, port));
  const program = new Program(file, ["-e", "stderr", "-p", folder, "-c", "nginx.conf"]);
  scope.teardown(() => program.close());
  await eventually(
    () => listenersOn(port) > 0,
    () => `nginx to listen: ${program.stderr}`,
  );
  const finish = async () => {
    program.signal("SIGQUIT");
    await program.exited();
    const sightings = [];
    for await (const line of createInterface(createReadStream(join(folder, "sightings"), "latin1"))) {
      sightings.push(readNginxLine(line));
    }
    return sightings;
  };
  return { port, version: /nginx\/\S+/.exec((await run(file, ["-v"])).stderr)[0], finish };
}
