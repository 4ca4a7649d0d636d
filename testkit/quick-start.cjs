// Preloaded into test files and the programs that they start. Most live for seconds, and spend most of that loading.
const fs = require("node:fs");
const { setFlagsFromString } = require("node:v8");

// Node's own modules come compiled, but V8 takes that code only while its flags are the defaults. The heap keeps its size.
if (process.execArgv.some((flag) => flag.startsWith("--max-semi-space-size"))) {
  setFlagsFromString("--max-semi-space-size=0 --parallel-scavenge");
  for (const name of ["child_process", "crypto", "http", "http2", "os", "perf_hooks", "tls", "zlib"]) require(name);
}

// V8 would spend a third of each start on optimizing the module loader. It still optimizes code that is really hot.
// Later releases of Node complain of the flag.
if (process.versions.node.startsWith("20.")) setFlagsFromString("--interrupt-budget=4000000");

// It would double what each daemon costs. Its own tests turn it on.
process.env.ROUTER2G_JIT_WARMUP ??= "off";

// Whatever a test's own file of settings says, the ACME process finds no public authority.
if (process.argv[1]?.endsWith("acme.cjs")) {
  const dns = require("node:dns");
  const { lookup } = dns;
  dns.lookup = (name, ...rest) =>
    name === "localhost"
      ? lookup(name, ...rest)
      : process.nextTick(rest.at(-1), new Error(`no test may reach ${name}`));
}

// Node 20 reads each ES module by four trips to its thread pool.
const { readFile } = fs.promises;
fs.promises.readFile = async (path, options) =>
  path instanceof URL && /\.m?js$/.test(path.pathname) ? fs.readFileSync(path, options) : readFile(path, options);

// tap follows every promise, only to say which case an uncaught error came from. Such an error still fails the file.
require("node:async_hooks").createHook = () => ({ enable() {}, disable() {} });
