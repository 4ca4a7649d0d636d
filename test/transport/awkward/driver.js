// Ends links in every way at every awkward moment, and sees that nothing is told twice, misdelivered or left behind.
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { setImmediate as nextTurn } from "node:timers/promises";
import tls from "node:tls";
import { CIPHERS } from "#lib/config/tls-settings";
import { openTransport } from "#lib/transport/open-transport";
import { Random } from "../../../testkit/random.js";
import { makeCertificate } from "../../../testkit/certificates.js";
import { temporaryDirectory } from "../../../testkit/files.js";
import { eventually } from "../../../testkit/waiting.js";
import { boundSocket } from "../rig.js";
import { MOMENTS } from "./moments.js";
import { Scene } from "./scene.js";

const STALE = Buffer.from("stale");
const NEVER = 3_600_000;

const countDescriptors = () => readdirSync("/dev/fd").length;

/** A transport in this process, with all that its scenes share. */
export class Stage {
  folder = temporaryDirectory();
  inbox = join(this.folder, "inbox");
  summaries = 0;
  onAccept = null;
  /** Links of the last scene, each with the id that it had. */
  stale = [];

  static async open(name, mayUseIoUring = true) {
    const stage = new Stage();
    const transport = openTransport(name, () => stage.summaries++, mayUseIoUring);
    const { cert, key, ca } = makeCertificate();
    const ciphers = CIPHERS.map((cipher) => cipher.name);
    transport.setStallLimits({ client: NEVER, backend: NEVER });
    transport.changeCertificates([{ names: [""], identity: { chain: cert, key } }]);
    transport.setServerTls({ ciphers, clientAuth: null }, []);
    transport.setBackendTls({ ca, identity: null });
    transport.setTicketKeys([Buffer.alloc(48).toString("base64")]);
    transport.mover?.openInbox(stage.inbox);
    const { handle, port } = boundSocket();
    const listener = await transport.listen(handle, 8, (link) => stage.onAccept(link));
    const [clientContext, serverContext] = [{ ca }, { cert, key }].map(tls.createSecureContext);
    return Object.assign(stage, { transport, port, listener, clientContext, serverContext });
  }

  /** On the native transport their slots have new tenants by now, and the old ids are put back to reach the addon. */
  commandStaleLinks() {
    for (const { link, id } of this.stale) {
      const ghost = id === undefined ? link : Object.create(link, { id: { value: id }, release: { value: () => id } });
      ghost.write(STALE, 0, STALE.length);
      for (const method of ["pause", "end", "linger", "close", "reset", "relayProgress", "localAddress"])
        ghost[method]();
    }
  }

  close() {
    this.listener.close();
  }
}

/** What is left waiting when the act comes. */
const STIRS = {
  "": () => {},
  ", after a short write": (scene, side) => scene.write(side, 10),
  ", after a long write": (scene, side) => scene.write(side, 200_000),
  ", after a pause": (_scene, side) => side.call("pause"),
  ", with bytes unread": (scene, side) => scene.send(side, 70_000),
};

/** Resolves to what went wrong. */
async function playScene(stage, number, moment, act, dice) {
  const { transport } = stage;
  const secure = { client: dice.oneIn(2), backend: dice.oneIn(3), ...moment.secure };
  const scene = new Scene(stage, number, secure);
  const [side, victim] = [0, 1].map(() => scene[moment.only ?? dice.pick(["client", "backend"])]);
  const stir = moment.isOpen ? dice.pick(Object.keys(STIRS)) : "";
  const [flushes, peersLeave] = [dice.oneIn(2), dice.oneIn(2)];
  const [summaries, links] = [stage.summaries, []];
  let strikes = 0;
  function strike() {
    strikes++;
    if (!victim.isReleased) STIRS[stir](scene, victim);
    moment.acts[act](victim, scene);
    if (flushes) transport.flush();
  }

  try {
    if (moment.isOpen) await scene.openBoth();
    links.push(...scene.sides.filter(({ link }) => link).map(({ link }) => ({ link, id: link.id })));
    await moment.play(scene, strike, side);
    if (strikes !== 1) scene.complain("the moment never came");
    await nextTurn();
    await scene.end(peersLeave);
    const isClear = () => transport.openLinks() + transport.tunnels.size === 0;
    for (let turns = 0; turns < 20 && !isClear(); turns++) await nextTurn();
    await eventually(isClear, () => `${transport.openLinks()} links and ${transport.tunnels.size} tunnels to close`);
    if (stage.summaries - summaries !== Number(scene.isJoined)) scene.complain("a tunnel's end is not told once");
  } catch (error) {
    scene.complain(error.message);
    scene.sides.forEach((each) => each.dropPeer());
  }
  if (links.length > 0) stage.stale = links;
  const overTls = Object.keys(secure).filter((name) => secure[name]);
  const title = `${act} (${victim.name}) ${moment.name} (${side.name})${stir}, TLS [${overTls}]`;
  return scene.complaints.map((complaint) => `scene ${number}, ${title}: ${complaint}`);
}

/**
 * Plays each moment with each act, `rounds` times, and stops at the first scene that goes wrong. The seed chooses the
 * sides, TLS, and what is pending. Resolves to `{ scenes, complaints }`.
 */
export async function drive(stage, { seed, rounds }) {
  const dice = new Random(seed);
  const moments = MOMENTS.filter((moment) => stage.transport.mover || !moment.moves);
  const round = moments.flatMap((moment) => Object.keys(moment.acts).map((act) => [moment, act]));
  const descriptors = countDescriptors();
  let scenes = 0;
  for (const [moment, act] of Array(rounds).fill(round).flat()) {
    const complaints = await playScene(stage, scenes++, moment, act, dice);
    if (complaints.length > 0) return { scenes, complaints };
  }
  const areBack = () => countDescriptors() <= descriptors;
  const complaints = await eventually(areBack, "descriptors to be closed").then(
    () => [],
    (error) => [error.message],
  );
  return { scenes, complaints };
}
