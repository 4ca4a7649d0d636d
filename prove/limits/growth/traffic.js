// Many header fields, certificates and connections.
import assert from "node:assert/strict";
import { join } from "node:path";
import { clientFrame, DOWNSTREAMS, HTTP1_DOWNSTREAMS, openssl, temporaryDirectory } from "../../../testkit/index.js";
import { listOf, many, numberedFields } from "../../../testkit/many.js";
import { served } from "./rig.js";

const [PLAIN, SECURE] = HTTP1_DOWNSTREAMS;
const HOST = "app.test";
const HEADS = 20;
const HANDSHAKES = 100;
const REQUESTS = 500;
const AT_ONCE = 50;

/** @type {import("./rig.js").Dimension} */
export const FIELDS = {
  name: "header fields",
  usual: 200,
  settings: { limits: { request_fields: 4096 }, request_headers: { remove: ["f0"] } },
  async round(rig, size, step) {
    await rig.daemon.addRoute(HOST, rig.app);
    const fields = numberedFields(size);
    const heads = (name, downstream, request) =>
      step(`${name}, ${downstream.name}`, HEADS * size, () =>
        rig.send(downstream, HEADS, () => ({ host: HOST, ...request })),
      );
    for (const downstream of DOWNSTREAMS.filter((downstream) => downstream !== SECURE)) {
      await heads("in a request", downstream, { fields });
      await heads("in a response", downstream, { target: `/fields/${size}` });
      await heads("cookies", downstream, { fields: { Cookie: listOf(size, (index) => `c${index}=1`) } });
    }
    await heads("named by Connection", PLAIN, { fields: { ...fields, Connection: Object.keys(fields).join() } });
  },
};

const made = [];

/** They share a key, which saves making each its own, and saves the router nothing. */
function certificatesOf(count, { keyFile }) {
  const { key = keyFile } = made[0] ?? {};
  const directory = temporaryDirectory();
  while (made.length < count) {
    const name = `site${made.length}.test`;
    const cert = join(directory, `${name}.crt`);
    const subject = ["-subj", `/CN=${name}`, "-addext", `subjectAltName=DNS:${name},DNS:*.${name}`];
    openssl(["req", "-x509", "-config", "/dev/null", "-days", "90", ...subject, "-key", key, "-out", cert]);
    made.push({ cert, key });
  }
  return made.slice(0, count);
}

/** @type {import("./rig.js").Dimension} */
export const CERTIFICATES = {
  name: "certificates",
  usual: 50,
  isOfTransport: true,
  async round(rig, size, step) {
    const tls = { ...rig.settings.tls, certificates: certificatesOf(size, rig.daemon.certificate) };
    // As many names at either size, since the portable transport prepares a certificate when it is first asked for.
    const names = listOf(10, (index) => `site${Math.floor(((index + 1) * size) / 10) - 1}.test`);
    const shakeHands = async (index) => {
      const name = names[index % names.length];
      const wire = await rig.daemon.connectTls({ servername: `www.${name}`, rejectUnauthorized: false });
      assert.equal(wire.socket.getPeerCertificate().subject.CN, name);
      wire.close();
    };
    await step("a reload that adds them", size, () => rig.reload({ tls }));
    await step("a handshake", HANDSHAKES, () => many(HANDSHAKES, shakeHands, 1));
    await step("a reload that removes them", size, () => rig.reload());
  },
};

/** @type {import("./rig.js").Dimension} */
export const CONNECTIONS = {
  name: "connections",
  usual: 500,
  isOfTransport: true,
  async round(rig, size, step) {
    const { daemon } = rig;
    const place = { uri: HOST, target: (await rig.endpoints(1))[0] };
    await daemon.addRoute(HOST, place.target);
    const allGone = () => rig.until(({ workers }) => workers[0].connections === 0);
    const onSome = (all, use) => many(REQUESTS, (index) => use(all[Math.floor((index * size) / REQUESTS)]), 1);

    const sessions = [];
    const open = async () => {
      const session = await PLAIN.connect(daemon);
      sessions.push(session);
      await served(session, { host: HOST });
    };
    await step("opening", size, () => many(size, open, AT_ONCE));
    await step("a request", REQUESTS, () => onSome(sessions, (session) => served(session, { host: HOST })));
    await step("closing", size, () => allGone(sessions.forEach((session) => session.close())));

    const tunnels = [];
    const upgrade = async () =>
      tunnels.push(await (await PLAIN.connect(daemon)).openWebSocket({ host: HOST }).tunnel());
    const echo = (tunnel) => tunnel.write(clientFrame("echo")).then(() => tunnel.readUntil("echo"));
    await step("opening a WebSocket", size, () => many(size, upgrade, AT_ONCE));
    await step("a message", REQUESTS, () => onSome(tunnels, echo));
    await step("draining", size, async () => {
      await daemon.control.call("drain", { ...place, over: 0 });
      await many(size, (index) => tunnels[index].readSome().then(() => tunnels[index].close()), AT_ONCE);
      await allGone();
    });
    await daemon.removeRoute(HOST);
  },
};
