// Loaded into the router with `--import`, it answers for names from the JSON file that TEST_HOSTS_FILE names.
import dns from "node:dns";
import { readFileSync } from "node:fs";
import { syncBuiltinESMExports } from "node:module";
import { isIP } from "node:net";

dns.promises.lookup = async (name) => {
  const addresses = JSON.parse(readFileSync(process.env.TEST_HOSTS_FILE, "utf8"))[name];
  if (!addresses) throw Object.assign(new Error(`${name} is unknown`), { code: "ENOTFOUND" });
  return addresses.map((address) => ({ address, family: isIP(address) }));
};
syncBuiltinESMExports();
