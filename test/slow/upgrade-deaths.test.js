import t from "tap";
import { allTalk, openChatter } from "../../testkit/load/chatter.js";
import { startApp, startDaemon } from "../../testkit/index.js";
import { copyInstallation, startTraffic } from "../../testkit/operator.js";

const MASTER = "dist/cli/master-process.js";
const app = await startApp(t);
const args = ["--route", `a.test=${app.address}`];
const settings = { access_log: "off" };
t.test("a master that dies at any step of an upgrade costs no request and no WebSocket", async (t) => {
  const { program, edit } = copyInstallation({ hasAddon: true });
  const daemon = await startDaemon(t, { program, args, settings });
  const chatter = await openChatter(t, daemon, "a.test");
  const traffic = startTraffic(t, daemon, "a.test", 1);
  const die = "process.kill(process.pid, 'SIGKILL')";
  let original;
  edit(MASTER, (code) => (original = code));
  /** Masters that start from now on run `code` on that message from the keeper. */
  const on = (type, code) =>
    edit(MASTER, () => `process.on("message", (message) => message.type === "${type}" && ${code});\n${original}`);
  const upgrade = () => daemon.control.call("upgrade", {});
  async function recovered(from) {
    await daemon.waitForLog("ready", { from });
    await Promise.all([allTalk([chatter]), traffic.flowing()]);
  }

  let from = daemon.logs.length;
  on("start", `message.predecessor && process.kill(${(await daemon.status()).master.pid}, "SIGKILL")`);
  await t.rejects(upgrade(), /the running master was killed/);
  await recovered(from);

  from = daemon.logs.length;
  on("bequest", die);
  await t.rejects(upgrade(), /the old workers serve until a master is back: the new master was killed/);
  await recovered(from);

  edit(MASTER, () => `process.on("message", ({ type }) => type === "yield" && ${die});\n${original}`);
  await upgrade();
  from = daemon.logs.length;
  t.match(await daemon.run("upgrade"), { code: 0, stdout: /The old master died/ });
  await recovered(from);
  t.strictSame(Object.keys(await traffic.stop()), ["200"]);
});
