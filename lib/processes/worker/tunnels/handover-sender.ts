import { connect } from "node:net";
import { messageOf } from "../../../base/errors.js";
import { socketPath } from "../../../config/state-dir.js";
import type { TunnelSetup } from "../../ipc/tunnel-orders.js";
import type { TunnelPlace } from "../../../observe/tunnel-counters.js";
import type { MovedLabel, TunnelMover } from "../../../transport/tunnels.js";
import { type Door, type Greeting, HANDOVER, inboxName, listDoors, Wire } from "./handover.js";

/** Their descriptors fit one message. */
const MOST_IN_AN_OFFER = 100;
/** The longest that tunnels stand still for a worker that does not answer. */
const ANSWER_MS = 3000;

export interface HandoverSenderHost {
  placeOf(group: number): TunnelPlace;
  onLeft(label: MovedLabel): void;
}

interface Heir {
  door: Door;
  wire: Wire;
  ticket: number;
}

/** An old worker's side of the handover. A tunnel is let go only once a new worker has promised to take it. */
export class HandoverSender {
  moved = 0;
  /** Why the last try left some behind. */
  refusal: string | null = null;
  isGiving = false;
  isHalted = false;

  constructor(
    private readonly mover: TunnelMover,
    private readonly setup: TunnelSetup,
    private readonly host: HandoverSenderHost,
  ) {}

  /** Offers all that can move now, to the newest workers by turns. */
  async give(movesTls: boolean): Promise<void> {
    const { movable } = this.mover.count(movesTls);
    if (movable === 0) return;
    this.isGiving = true;
    this.refusal = null;
    const all = await this.findHeirs();
    if (all.length === 0) this.refusal ??= "no newer worker takes tunnels";
    const most = Math.min(Math.ceil(movable / all.length), MOST_IN_AN_OFFER);
    const turns = [...all];
    for (let heir; !this.isHalted && (heir = turns.shift());) {
      const { labels, records } = this.mover.pack(most, movesTls);
      if (labels.length === 0) break;
      const refusal = await this.offer(heir, labels, records).catch(messageOf);
      records.fill(0);
      this.mover.settlePacked(refusal === null);
      if (refusal === null) {
        this.moved += labels.length;
        for (const label of labels) this.host.onLeft(label);
        await heir.wire.send({ commit: true });
        turns.push(heir);
      } else {
        this.refusal = refusal;
        heir.wire.socket.destroy();
      }
    }
    for (const { wire } of all) wire.socket.end();
    this.isGiving = false;
  }

  /** The doors of a dead generation may be left over, even from before a reboot. */
  private async findHeirs(): Promise<Heir[]> {
    const doors = listDoors(this.setup.directory).filter(({ generation }) => generation > this.setup.generation);
    const found = (await Promise.all(doors.map((door) => this.knock(door).catch(() => [])))).flat();
    const newest = Math.max(...found.map(({ door }) => door.generation));
    for (const { door, wire } of found) if (door.generation < newest) wire.socket.destroy();
    // Otherwise every old worker would begin with the same one.
    return found.filter(({ door }) => door.generation === newest).sort(() => Math.random() - 0.5);
  }

  private async knock(door: Door): Promise<Heir | []> {
    const wire = new Wire(connect(socketPath(this.setup.directory, door.name)));
    const { format, versions, ticket } = (await answerOf<Greeting>(wire)) ?? {};
    const readsOurs = format === HANDOVER.format && Array.isArray(versions) && versions.includes(HANDOVER.version);
    if (readsOurs && isTicket(ticket)) return { door, wire, ticket };
    if (format !== undefined) this.refusal = `the new release cannot read version ${HANDOVER.version} of the handover`;
    wire.socket.destroy();
    return [];
  }

  /** Returns why they were not taken. */
  private async offer({ door, wire, ticket }: Heir, labels: MovedLabel[], records: Buffer): Promise<string | null> {
    this.mover.sendDescriptors(socketPath(this.setup.directory, inboxName(door.name)), ticket);
    const tunnels = labels.map(({ group, note }) => ({ ...this.host.placeOf(group), note }));
    void wire.send({ version: HANDOVER.version, tunnels, records: records.toString("base64") });
    const answer = await answerOf<{ staged: number; refusal: string }>(wire);
    if (answer?.staged === labels.length) return null;
    return typeof answer?.refusal === "string" ? answer.refusal : "a new worker did not answer";
  }
}

/** It goes with the descriptors, in four bytes. */
function isTicket(value: unknown): value is number {
  return typeof value === "number" && value > 0 && value === value >>> 0;
}

async function answerOf<Message>(wire: Wire): Promise<Partial<Message> | null> {
  const timer = setTimeout(() => wire.socket.destroy(), ANSWER_MS);
  return wire.next<Message>().finally(() => clearTimeout(timer));
}
