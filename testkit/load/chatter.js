import { HTTP1_DOWNSTREAMS } from "../downstreams.js";
import { Random } from "../random.js";
import { eventually } from "../waiting.js";
import { Connection } from "./connection.js";
import { Outcomes } from "./outcomes.js";
import { holdWebSocket } from "./websockets.js";

/** @typedef {{client: import("./websockets.js").EchoClient, ended: Promise<boolean>}} Chatter */

/**
 * A WebSocket on a connection of its own, which keeps sending until `client.finish()`.
 * @param {import("./connection.js").Router} router
 * @param {{isTls: boolean, outcomes: Outcomes}} options
 * @param {Omit<import("./websockets.js").Plan, "ending">} plan
 * @returns {Promise<Chatter | undefined>} nothing if it did not open
 */
export async function startChatter(router, { isTls, outcomes }, plan) {
  const connection = new Connection(HTTP1_DOWNSTREAMS[Number(isTls)], outcomes);
  if (!(await connection.open(router))) return undefined;
  return new Promise((resolve) => {
    const script = (client) => (resolve({ client, ended }), client.chat());
    const random = new Random(connection.address);
    const ended = holdWebSocket({ random }, connection, { ...plan, ending: "closed" }, script).finally(() => {
      connection.close(false);
      resolve(undefined);
    });
  });
}

/** @type {(chatters: Chatter[]) => () => Chatter[]} gives those that have had no echo of a message sent after this call */
export function watchEchoes(chatters) {
  const sent = chatters.map(({ client }) => client.sent.count);
  return () => chatters.filter(({ client }, index) => client.echoes.count <= sent[index]);
}

/** For a test, whose app may be any that echoes. `tls` holds options of `tls.connect`, and `closed` gives the code. */
export async function openChatter(t, daemon, host, tls) {
  const router = {
    connect: (options) => daemon.connect(options),
    connectTls: (options) => daemon.connectTls({ ...options, ...tls }),
  };
  const outcomes = new Outcomes();
  const chatter = await startChatter(router, { isTls: Boolean(tls), outcomes }, { host, everyMs: 40 });
  const { failures } = outcomes;
  if (!chatter) throw new Error(failures[0].problem);
  t.teardown(() => chatter.client.terminate());
  return { ...chatter, failures, closed: chatter.ended.then(() => failures[0]?.closeCode) };
}

/** Waits until a message sent from now on has come back on each, and throws if any has failed. */
export async function allTalk(chatters) {
  const silent = watchEchoes(chatters);
  await eventually(() => {
    const [failure] = chatters.flatMap(({ failures }) => failures);
    if (failure) throw new Error(failure.problem);
    return silent().length === 0;
  }, "echoes");
}
