// Holds three accounts against each other: the clients', the access log's and the backends'.
import { decoyResponse, detach, digest } from "./payloads.js";

/** @typedef {{method: string, target: string, body: string, isWhole: boolean}} Asked */
/** @typedef {{name: string, port: number, sightings: import("./real-backends.js").Sighting[]}} Account */
/** @typedef {Pick<import("./reference.js").Response, "status" | "list" | "body" | "isWhole" | "endsAtClose">} Answer */

/**
 * What happened on one connection, as its client saw it.
 * @typedef {object} Conversation
 * @property {boolean} isOrdered the router must take its requests in turn
 * @property {boolean} hasLeft the client did not wait for its responses
 * @property {{kind: string, request?: Asked, isMalformed?: boolean}[]} asked what was generated, with the request that it amounts to
 * @property {(Asked | undefined)[]} requests all that the router may pass on
 * @property {(Answer | undefined)[]} responses in the same order
 * @property {string} received all that came
 * @property {string} rest what came after the last response
 */

const ID = /[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}/g;
/** With these a server may refuse a request before its handler, which keeps the account, has seen it. */
const OWN_REFUSALS = [400, 417, 501, 505];
const REPEATABLE = ["GET", "HEAD", "OPTIONS", "TRACE"];
const NO_BODY = digest("");

const show = (text) => JSON.stringify(text.slice(0, 100));

export class Verdict {
  /** @type {string[]} */
  errors = [];
  /** @type {Map<string, Map<string, Record<string, number>>>} by table, then row, then column */
  counts = new Map();
  /**
   * By request id: what a client may be given of a scripted response. One that is malformed has no status.
   * @type {Map<string, {kind: string, status?: number, body?: string, isWhole?: boolean, etags?: string[]}>}
   */
  scripts = new Map();
  /** By the client's address. They keep no bodies. */
  #conversations = new Map();

  /**
   * @param {string} table
   * @param {string} row
   * @param {string} column
   */
  #count(table, row, column) {
    const rows = this.counts.get(table) ?? this.counts.set(table, new Map()).get(table);
    const cells = rows.get(row) ?? rows.set(row, {}).get(row);
    cells[column] = (cells[column] ?? 0) + 1;
  }

  /**
   * Judges what needs the bodies, and keeps the rest for `conclude`.
   * @param {{name: string, downstream: string, address: string}} client
   * @param {Conversation} conversation
   */
  note({ name, downstream, address }, { isOrdered, hasLeft, asked, requests, responses, received, rest }) {
    const complain = (what) => this.errors.push(`${name}, ${downstream}: ${what}`);
    const isCutOff = hasLeft || responses.at(-1)?.isLast !== true;
    if (rest !== "" && !(isCutOff && "HTTP/1.1 ".startsWith(rest.slice(0, 9)))) complain(`stray bytes ${show(rest)}`);
    const answers = responses.map((response, index) => {
      if (!response) return undefined;
      const [id] = response.list("x-vcap-request-id");
      const fault = this.#faultIn(response, id, requests[index]?.method);
      if (fault) complain(`response ${index} ${fault}`);
      if (this.scripts.has(id)) this.scripts.get(id).body = "";
      return { id, status: response.status, isWhole: response.isWhole };
    });
    this.#conversations.set(address, {
      ...{ downstream, complain, isOrdered, hasLeft, answers, lines: [] },
      ids: new Set(
        received
          .match(ID)
          ?.filter((id, index, all) => id !== all[index - 1])
          .map(detach),
      ),
      kinds: asked.map(({ kind, request, isMalformed }) => ({
        kind,
        isMalformed,
        index: request ? requests.indexOf(request) : -1,
      })),
      requests: requests.map(
        (request) =>
          request && {
            method: detach(request.method),
            target: detach(request.target),
            digest: request.isWhole && digest(request.body),
          },
      ),
    });
  }

  /**
   * @param {Answer} response
   * @param {string} id
   * @param {string | undefined} method
   * @returns {string | null}
   */
  #faultIn({ status, list, body, isWhole, endsAtClose }, id, method) {
    const [echoed, size] = list("x-echo")[0]?.split(" ") ?? [];
    const isScripted = echoed === undefined && list("x-cf-routererror").length === 0 && list("x-script").length > 0;
    if (status === 299) return "was part of another's body";
    if (echoed === undefined && !isScripted) return null;
    if (echoed !== undefined && echoed !== id && status !== 400) return `to ${id} was meant for ${echoed}`;
    // nginx puts its fields on its own error pages too.
    if (!isScripted && status >= 400 && status !== 403) return null;
    const sent = isScripted ? this.scripts.get(id) : { status, body: decoyResponse(id).repeat(size), isWhole: true };
    if (sent?.status !== status) return `has status ${status}, and the backend sent ${sent?.status}`;
    if (sent.etags && `${list("etag")}` !== `${sent.etags}`) return "lacks the repeats of a field";
    const hasBody = method !== "HEAD" && ![204, 304].includes(status);
    const expected = hasBody ? sent.body : "";
    if (!expected.startsWith(body)) return `has bytes that its backend did not send for it: ${show(body)}`;
    const looksWhole = isWhole && !endsAtClose && hasBody;
    return looksWhole && !(sent.isWhole && body.length === expected.length) ? "looks whole, and is not" : null;
  }

  /**
   * @param {object[]} lines the access log's
   * @param {Account[]} backends
   */
  conclude(lines, backends) {
    const passed = new Map();
    for (const line of lines) {
      const conversation = this.#conversations.get(line.client.split(":")[0]);
      if (conversation) conversation.lines.push(line);
      else this.errors.push(`the log has ${show(line.target)} from ${line.client}, of which no client gave an account`);
      if (line.backend !== null) passed.set(line.request_id, { line });
      if (line.cause === "internal_error") this.errors.push(`the router failed on ${show(line.target)}`);
    }
    for (const conversation of this.#conversations.values()) this.#judgeClient(conversation, passed);
    for (const backend of backends) this.#judgeBackend(backend, passed);
  }

  /**
   * @param {object} conversation
   * @param {Map<string, {line: object, request?: object}>} passed by id, what the log says went to a backend
   */
  #judgeClient({ downstream, complain, isOrdered, hasLeft, answers, lines, ids, kinds, requests }, passed) {
    const lineOf = [];
    for (const [turn, line] of lines.entries()) {
      ids.delete(line.request_id);
      const index = isOrdered ? turn : requests.findIndex((request) => request?.target === line.target);
      const request = requests[index];
      if (lineOf[index]) complain(`${line.target} was logged twice`);
      if (index !== -1) lineOf[index] = line;
      if (line.backend === null) continue;
      passed.get(line.request_id).request = request;
      const isSame = request?.method === line.method && asLogged(request.target) === line.target;
      if (!isSame) complain(`the router passed on ${show(`${line.method} ${line.target}`)}, which was no request`);
    }
    // An id that was never logged is a damaged one.
    for (const id of ids)
      if (passed.has(id)) complain(`the client got bytes of the response to ${id}, which is another's`);
    for (const [index, answer] of answers.entries()) {
      if (!answer) continue;
      // A head that could not be read is logged with no target.
      const line =
        lineOf[index] ?? lines.find((own) => !isOrdered && own.request_id === answer.id && own.target === "");
      if (line?.request_id !== answer.id) complain(`response ${index} is logged as another request's, or not at all`);
      else if (line.status !== answer.status)
        complain(`response ${index} is a ${answer.status}, logged as ${line.status}`);
    }
    const refusals = lines.filter(({ status, backend }) => status === 400 && backend === null).length;
    if (!hasLeft && refusals < kinds.filter(({ isMalformed }) => isMalformed).length)
      complain("a malformed request is not logged as a 400");
    for (const [turn, { kind, index }] of kinds.entries()) {
      const line = lineOf[isOrdered && index === -1 && kinds[turn - 1]?.index !== -1 ? turn : index];
      const fate = fateOf(line, answers[index], { isOrdered, hasLeft, kind });
      this.#count("downstream", downstream, fate);
      this.#count("request", kind, fate);
    }
  }

  /**
   * @param {Account} backend
   * @param {Map<string, {line: object, request?: object}>} passed
   */
  #judgeBackend({ name, port, sightings }, passed) {
    const complain = (what) => this.errors.push(`${name} ${what}`);
    const unseen = new Map([...passed].filter(([, { line }]) => line.backend === `127.0.0.1:${port}`));
    const logged = new Map(unseen);
    for (const { id, method, target, digest } of sightings) {
      this.#count("backend", name, id === undefined ? "Could not read" : "Saw");
      if (id === undefined) continue;
      const { line, request } = logged.get(id) ?? {};
      const seen = `saw ${show(`${method} ${target}`)}`;
      if (!line) complain(`${seen}, which the router did not log`);
      const isFirst = unseen.delete(id);
      if (!request) continue;
      const mayRepeat = REPEATABLE.includes(method) && request.digest === NO_BODY;
      if (!isFirst && !mayRepeat) complain(`${seen} twice`);
      if (method !== request.method || target !== request.target) complain(`${seen} for ${show(request.target)}`);
      if (digest === undefined) continue;
      this.#count("backend", name, "Bodies compared");
      if (digest !== request.digest)
        complain(`${seen} ${request.digest ? "with another body" : "as whole, which it was not"}`);
    }
    for (const { line } of unseen.values()) {
      const isAnswered = line.cause === "complete" && !OWN_REFUSALS.includes(line.status);
      if (isAnswered) complain(`did not see ${show(line.target)}, which is logged as answered by it`);
    }
    const unread = sightings.filter(({ id }) => id === undefined).length;
    if (unread > unseen.size) complain(`could not read ${unread} heads, and only ${unseen.size} are unaccounted for`);
    for (const [id, { line }] of logged) {
      this.#count("backend", name, "Logged");
      const script = this.scripts.get(id);
      if (script) this.#count("response", script.kind, responseFateOf(line));
    }
  }
}

/**
 * @param {string} target
 * @returns {string}
 */
function asLogged(target) {
  return Buffer.from(target, "latin1").toString();
}

/**
 * @param {object | undefined} line
 * @param {{isWhole: boolean} | undefined} answer
 * @param {{isOrdered: boolean, hasLeft: boolean, kind: string}} circumstances
 * @returns {string}
 */
function fateOf(line, answer, { isOrdered, hasLeft, kind }) {
  if (line === undefined) return isOrdered || hasLeft || kind === "valid" ? "Not reached" : "Refused";
  if (line.cause === "complete" && answer?.isWhole) return "Accepted";
  return line.ended_by === "router" || line.cause === "bad_frames" ? "Refused" : "Broken off";
}

/**
 * @param {object} line
 * @returns {string}
 */
function responseFateOf({ cause, ended_by: endedBy }) {
  if (cause === "complete") return "Accepted";
  return endedBy === "backend" ? "Refused" : "Broken off";
}
