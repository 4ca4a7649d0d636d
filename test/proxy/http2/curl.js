import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import t from "tap";
import {
  casesFrom,
  HTTP2_DOWNSTREAM,
  KB,
  noise,
  Program,
  runCases,
  temporaryDirectory,
} from "../../../testkit/index.js";

const CURL_MODES = {
  "--http2 over TLS": ["https", "--http2", "2"],
  "--http2-prior-knowledge": ["http", "--http2-prior-knowledge", "2"],
  "--http2 in the clear, where its offer to upgrade is declined": ["http", "--http2", "1.1"],
};

const curl = casesFrom("curl", CURL_MODES, async (t, stage, [scheme, mode, version]) => {
  await stage.app({ handler: (request, response) => buffer(request).then((body) => response.end(body)) });
  const { certificate, listeners } = stage.daemon;
  const [sent, received] = ["sent", "received"].map((name) => join(temporaryDirectory(), name));
  writeFileSync(sent, noise(1100 * KB), "latin1");
  const program = new Program("curl", [
    ...["--disable", "--silent", "--show-error", "--noproxy", "*", "--cacert", certificate.caFile, mode],
    ...["--header", `Host: ${stage.host}`, "--upload-file", sent, "--output", received],
    ...["--write-out", "%{http_version} %{http_code}", `${scheme}://127.0.0.1:${listeners[scheme].port}/echo`],
  ]);
  t.teardown(() => program.close());
  t.has(await program.exited(), { code: 0, stdout: `${version} 200\n`, stderr: "" });
  t.ok(readFileSync(received).equals(readFileSync(sent)), "what it sent comes back");
});

runCases(t, { downstreams: [HTTP2_DOWNSTREAM], everyDownstream: curl });
