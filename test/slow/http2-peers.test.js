// Other implementations of HTTP/2: Go's client and server, and nghttp2's h2load.
import { execFile, spawnSync } from "node:child_process";
import { existsSync, readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import t from "tap";
import { unpackDebianPackage } from "../../scripts/debian-package.js";
import { register } from "../../testkit/http2-backends.js";
import { eachTransport, HTTP2_CLEARTEXT_DOWNSTREAM, makeCertificate, MB, Program } from "../../testkit/index.js";
import { ROOT, startDaemon, temporaryDirectory } from "../../testkit/index.js";
import { listOf } from "../../testkit/many.js";

const run = promisify(execFile);
const lacksGo = spawnSync("go", ["version"]).status !== 0 && "Go is not installed";
const certificate = makeCertificate();
const upload = Buffer.alloc(3 * MB);
const directory = temporaryDirectory();
const [goPeer, uploadFile] = ["http2-peer", "upload"].map((name) => join(directory, name));

/** Returns a function that runs the machine's own, or else Debian's. */
async function findH2load() {
  if (spawnSync("h2load", ["--version"]).status === 0) return (args) => run("h2load", args);
  const usr = join(await unpackDebianPackage("nghttp2-client", temporaryDirectory(), { withLibraries: true }), "usr");
  const lib = join(usr, "lib");
  const folders = existsSync(lib) ? readdirSync(lib).map((name) => join(lib, name)) : [];
  return (args) => run(join(usr, "bin", "h2load"), args, { env: { LD_LIBRARY_PATH: folders.join(":") } });
}

async function startGoServer(t, daemon, host) {
  const server = new Program(goPeer, ["server"]);
  t.teardown(() => server.close());
  const [, port] = await server.waitForOutput(/listening on .*:(\d+)/);
  await register(daemon, host, { host: "127.0.0.1", port: Number(port) }, { protocol: "http2" });
  return server;
}

async function testLateReader(t, daemon, count) {
  const host = `late${count}.test`;
  const server = await startGoServer(t, daemon, host);
  const [uploader, other] = await Promise.all(listOf(2, () => HTTP2_CLEARTEXT_DOWNSTREAM.connect(daemon)));
  t.teardown(() => [uploader, other].forEach((session) => session.close()));
  const post = { host, method: "POST", target: "/echo", length: 5 };
  const early = other.send(post);
  await other.send({ host, target: "/bytes?1" }).response();

  const put = (index) => uploader.send({ host, method: "PUT", target: `/late?${index}`, length: upload.length });
  const uploads = listOf(count, put);
  for (const index of uploads.keys()) await server.waitForOutput(new RegExp(`waiting ${index}\n`));
  for (const call of uploads) {
    call.write(upload);
    for (let turn = 0; turn < 10; turn++) await uploader.ping();
  }
  early.write("early");
  t.equal((await early.response()).body, "early");
  t.equal((await other.send({ ...post, body: "later" }).response()).body, "later");

  await other.send({ host, target: "/release" }).response();
  for (const call of uploads) t.equal((await call.response()).body, `${upload.length}`);
}

t.test("other implementations", { skip: lacksGo }, async (t) => {
  await run("go", ["build", "-o", goPeer, join(ROOT, "test", "slow", "http2-peer.go")]);
  const h2load = await findH2load();
  writeFileSync(uploadFile, upload.subarray(0, MB));

  eachTransport(t, async (t, transport) => {
    const daemon = await startDaemon(t, { transport, certificate });
    await startGoServer(t, daemon, "go.test");

    for (const url of [`http://127.0.0.1:${daemon.port}`, `https://127.0.0.1:${daemon.tlsPort}`]) {
      const scheme = new URL(url).protocol;
      await t.test(`Go's client and server exchange bodies and trailers, and cancel, over ${scheme}`, async (t) => {
        const { stdout } = await run(goPeer, ["client", url, "go.test", certificate.caFile]);
        t.equal(stdout, "echoed over HTTP/2.0\n".repeat(100));
      });

      for (const [name, count, path, ...flags] of [
        ["short responses", 3000, "/bytes?100", "-m100"],
        ["downloads through small windows", 20, `/bytes?${MB}`, "-m5", "-w12", "-W14"],
        ["uploads", 20, "/echo", "-m5", "-d", uploadFile],
        ["heads with no table", 200, "/bytes?1", "--header-table-size=0", "--encoder-header-table-size=0"],
      ]) {
        await t.test(`h2load over ${scheme} ${name}`, async (t) => {
          const { stdout } = await h2load([`-n${count}`, "-c2", "-H:authority: go.test", ...flags, url + path]);
          t.match(stdout, /Application protocol: h2/);
          t.match(stdout, `${count} succeeded, 0 failed, 0 errored`);
          t.match(stdout, `status codes: ${count} 2xx`);
        });
      }
    }

    for (const count of [1, 4, 24]) {
      await t.test(`short POSTs pass beside ${count} uploads that Go reads late`, (t) =>
        testLateReader(t, daemon, count),
      );
    }
    t.strictSame(
      daemon.logs.filter(({ level, limit }) => level >= 50 || limit),
      [],
    );
  });
});
