import { fieldBlock } from "./http2-frames.js";

export const NOWHERE = { host: "nowhere.test" };

export function blockFor(session, request) {
  return fieldBlock(session.pairsFor(request));
}

export async function assertServes(t, session, message) {
  t.equal((await session.send(NOWHERE).response()).status, 404, message);
}

export function assertLimit(t, { status, fields }, expectedStatus, setting) {
  t.same([status, fields.get("router2g-limit")], [expectedStatus, setting]);
}

/** A request on `session`, taken as far as `backend`. */
export async function reach(session, backend, request) {
  const call = session.send(request);
  const peer = await backend.accept();
  await peer.readHead();
  return { call, peer };
}

export function headWith(stage, changes) {
  const fields = { ":method": "GET", ":scheme": "https", ":authority": "@", ":path": "/", ...changes };
  return Object.entries(fields).flatMap(([name, values]) =>
    [values].flat().map((value) => [name, value.replace(/@(?!@)/, stage.host)]),
  );
}
