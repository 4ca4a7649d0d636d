import { X509Certificate } from "node:crypto";
import { once } from "node:events";
import { connect } from "node:tls";
import t from "tap";
import { eachTransport } from "../../testkit/index.js";
import { quickAuthority } from "../../testkit/many-certificates.js";
import { openRig } from "./rig.js";

const { issue } = quickAuthority();
const made = { one: issue("one"), two: issue("two") };

eachTransport(t, async (t, name) => {
  const rig = await openRig(name, { client: 60_000, backend: 60_000 });
  t.teardown(() => rig.listener.close());
  rig.secures = true;
  const change = (names, pair) =>
    rig.transport.changeCertificates([{ names, identity: pair && { chain: pair.cert, key: pair.key } }]);

  async function servedFor(servername) {
    const socket = connect({ host: "127.0.0.1", port: rig.port, servername, rejectUnauthorized: false });
    const outcome = await once(socket, "secureConnect").then(
      () => new X509Certificate(socket.getPeerCertificate().raw).subject.slice(3),
      ({ code }) => (/ALERT/.test(code) ? "alert" : code),
    );
    (await rig.nextArrival()).link.close();
    socket.on("error", () => {}).destroy();
    return outcome;
  }
  const served = async () => [await servedFor("a.test"), await servedFor("b.test"), await servedFor("")];

  change([""], null);
  t.strictSame(await served(), ["alert", "alert", "alert"], "with no certificate");
  change(["a.test", "*.test"], made.one);
  t.strictSame(await served(), ["one", "one", "alert"]);
  change(["a.test", ""], made.two);
  t.strictSame(await served(), ["two", "one", "two"]);
  change(["*.test", "a.test"], null);
  t.strictSame(await served(), ["two", "two", "two"], "the issuer that they shared stays");
  change([""], made.one);
  t.strictSame(await served(), ["one", "one", "one"]);
});
