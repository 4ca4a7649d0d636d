// A backend that reads as strictly as the reference does, and whose responses are generated, valid and mutated.
import net from "node:net";
import { listen } from "../../testkit/backends.js";
import { Wire } from "../../testkit/wire.js";
import { Random } from "../../testkit/random.js";
import { cut, damage, MUTATED_FRAMINGS, VALID_FRAMINGS } from "./framings.js";
import { decoyResponse, detach, digest, pickSize } from "./payloads.js";
import { readAppResponse, readRequest } from "./reference.js";
import { sendPieces } from "./sending.js";

/** @typedef {import("./real-backends.js").Sighting} Sighting */
/** @typedef {{seed: number, verdict: import("./verdict.js").Verdict}} Stage */
/** @typedef {{kind: string, text: string, isSpent: boolean}} Script `isSpent`: the connection must not be used again. */

const MUTATIONS = [...Object.keys(MUTATED_FRAMINGS), "a byte", "a byte"].concat(
  "a second response",
  "a body where none belongs",
  "a late body where none belongs",
  "a length on an interim response",
  "a switch that was not offered",
  "cut short",
);
const STARTS = [
  ...Array(6).fill("HTTP/1.1 200 OK"),
  "HTTP/1.1 205 Reset",
  "HTTP/1.1 403 No",
  "HTTP/1.1 500",
  "HTTP/1.1 999 Odd",
];
const BODILESS_STARTS = ["HTTP/1.1 204 Empty", "HTTP/1.1 304 Same"];
const INTERIM_STARTS = ["HTTP/1.1 100 Continue", "HTTP/1.1 103 Hints", "HTTP/1.1 199 Other"];

/**
 * @param {Random} random
 * @param {string} id
 * @param {string} method
 * @returns {Script}
 */
function writeResponse(random, id, method) {
  const kind = random.oneIn(2) ? random.pick(MUTATIONS) : "valid";
  const decoy = decoyResponse(id);
  const body = decoy.repeat(pickSize(random) || Number(kind !== "valid"));
  const head = (start, lines = "") => `${start}\r\nX-Script: ${id}\r\n${lines}\r\n`;
  const { lines, wire } = (MUTATED_FRAMINGS[kind] ?? random.pick(Object.values(VALID_FRAMINGS)))(random, body);
  const interim = random.oneIn(5) ? head(random.pick(INTERIM_STARTS)).repeat(1 + random.below(3)) : "";
  const content = method === "HEAD" && kind === "valid" ? "" : wire;
  const usual = interim + head(random.pick(STARTS), lines) + content;
  const script = (text, isSpent = false) => ({ kind, text, isSpent });
  const decoyLength = `Content-Length: ${decoy.length}\r\n`;

  if (kind === "a byte") return script(damage(random, usual));
  if (kind === "a second response") return script(usual + decoy);
  if (kind === "cut short") return script(usual.slice(0, random.below(usual.length)));
  if (kind === "a body where none belongs") return script(head(random.pick(BODILESS_STARTS), lines) + wire);
  if (kind === "a late body where none belongs") {
    return script(head(random.pick(BODILESS_STARTS), decoyLength), method !== "HEAD");
  }
  if (kind === "a length on an interim response") {
    // Its sender takes what follows for its body, and has the final response still to send.
    const inner = head("HTTP/1.1 200 OK", "Content-Length: 0\r\n");
    return script(head(random.pick(INTERIM_STARTS), `Content-Length: ${inner.length}\r\n`) + inner, true);
  }
  if (kind === "a switch that was not offered") return script(head("HTTP/1.1 101 Go", "Upgrade: other\r\n") + decoy);
  if (kind !== "valid" || !random.oneIn(3)) return script(usual);
  return script(
    random.pick([
      interim + head(random.pick(BODILESS_STARTS)),
      head(random.pick(["HTTP/1.1 200 OK", "HTTP/1.0 200 OK"])) + (method === "HEAD" ? "" : body),
      head("HTTP/1.1 200 OK", `${lines}Connection: close\r\n`) + content,
    ]),
  );
}

/**
 * A surplus that comes in a later read than the response's last byte cannot be told from the next response.
 * @param {Random} random
 * @param {string} text
 * @param {number} end where the response ends
 * @returns {string[]}
 */
function piecesOf(random, text, end) {
  const pieces = cut(random, text.slice(0, end), 4);
  return [...pieces.slice(0, -1), (pieces.at(-1) ?? "") + text.slice(end)];
}

/** One connection from the router. */
class Connection {
  /** What has come of the request that is being read. */
  #text = "";
  /** @type {{sighting: Sighting, random: Random, isEarly: boolean, isAnswered: boolean} | null} */
  #turn = null;
  /** @type {string | null} why the router must not use it again */
  #spentBy = null;
  #wire;
  #stage;
  #sightings;

  /**
   * @param {Wire} wire
   * @param {Stage} stage
   * @param {Sighting[]} sightings
   */
  constructor(wire, stage, sightings) {
    [this.#wire, this.#stage, this.#sightings] = [wire, stage, sightings];
    wire.socket.removeAllListeners("data").on("end", () => wire.end());
    wire.socket.setEncoding("latin1").on("data", (piece) => this.#read((this.#text += piece)));
  }

  /** @param {string} text */
  #read(text) {
    const request = readRequest(text, 0);
    if (request === null) return text.includes("\r\n\r\n") && this.#complain("was sent no valid head", text);
    if (this.#turn === null && this.#spentBy) return this.#complain(`was used again after ${this.#spentBy}`, text);
    const turn = (this.#turn ??= this.#begin(request));
    const wasAnswered = turn.isAnswered;
    if (!wasAnswered && (request.isWhole || turn.isEarly)) this.#answer(turn, request);
    if (!request.isWhole) return;
    // After an early answer, the next request can come in one read with this one's end.
    const rest = text.slice(request.end);
    if (rest !== "" && !wasAnswered) return this.#complain("was sent bytes after a request", rest);
    turn.sighting.digest = digest(request.body);
    [this.#text, this.#turn] = [rest, null];
    if (rest !== "") this.#read(rest);
  }

  /** @param {import("./reference.js").Request} request */
  #begin({ method, target, list }) {
    const sighting = { id: `${list("x-vcap-request-id")}`, method: detach(method), target: detach(target) };
    this.#sightings.push(sighting);
    const random = new Random(this.#stage.seed).fork(target);
    return { sighting, random, isEarly: random.oneIn(6), isAnswered: false };
  }

  /**
   * @param {{sighting: Sighting, random: Random, isAnswered: boolean}} turn
   * @param {import("./reference.js").Request} request
   */
  async #answer(turn, request) {
    const { sighting, random } = turn;
    turn.isAnswered = true;
    const { kind, text, isSpent } = writeResponse(random, sighting.id, request.method);
    const response = readAppResponse(text, request.method);
    const { status, body, isWhole, end = text.length } = response ?? {};
    this.#stage.verdict.scripts.set(sighting.id, { kind: `HTTP/1.1: ${kind}`, status, body, isWhole });
    if (isSpent || !response || response.isLast || end < text.length) this.#spentBy = `${kind} for ${sighting.target}`;
    else if (request.list("upgrade").length > 0) this.#spentBy = "a refused upgrade";
    await sendPieces(random, this.#wire, piecesOf(random, text, end));
    if (!isWhole && random.oneIn(3)) this.#wire.reset();
    else if (!isWhole || response.endsAtClose) this.#wire.end();
  }

  /**
   * @param {string} what
   * @param {string} text
   */
  #complain(what, text) {
    this.#stage.verdict.errors.push(`a connection to scripted ${what}: ${JSON.stringify(text.slice(0, 100))}`);
    this.#wire.reset();
  }
}

/**
 * @param {import("../../testkit/scope.js").Scope} scope
 * @param {Stage} stage
 * @returns {Promise<import("./real-backends.js").Backend>}
 */
export async function startScriptedHttp1(scope, stage) {
  const sightings = [];
  const server = net.createServer(
    { allowHalfOpen: true },
    (socket) => new Connection(new Wire(socket), stage, sightings),
  );
  const { port } = await listen(scope, server, {});
  return { port, finish: async () => sightings };
}
