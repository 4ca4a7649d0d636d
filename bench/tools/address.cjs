// Loaded into the workers of thor and slam, which take the Host from their URL: that name leads to the proxy.
const dns = require("node:dns");

const { lookup } = dns;

dns.lookup = (_name, ...rest) => lookup(process.env.BENCH_ADDRESS, ...rest);
