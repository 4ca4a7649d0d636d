import fc from "fast-check";
import t from "tap";
import { DEFAULT_PROXY_SETTINGS, EXTRA_LOG_FIELDS } from "#lib/config/settings";
import { AccessLog } from "#lib/observe/access-log";
import { goQuote, goTarget } from "#lib/observe/formats/go-text";
import { clock } from "#lib/base/clock";
import { endpointAt, linesOf, record } from "./records.js";

process.env.TZ = "America/St_Johns";
const START = Date.parse("2025-01-01T00:00:00.042Z");
clock.now = 1000;
clock.wallAt = (time) => START + time - 750;

const COMPLETE = { endedBy: "backend", phase: "response", cause: "complete", detail: "" };
const endpoint = endpointAt(61001, { app: "guid", instanceIndex: "2", instanceId: "6f1e" });
const utf8 = (text) => Buffer.from(text).toString("latin1");

function written(log, act, tracing) {
  let lines = "";
  const defaults = DEFAULT_PROXY_SETTINGS;
  const settings = { log: { ...defaults.log, ...log }, tracing: { ...defaults.tracing, ...tracing } };
  const accessLog = new AccessLog(settings, (text) => (lines += text));
  const result = act(accessLog);
  accessLog.flush();
  return result ?? lines;
}

const lineOf = (log, facts, tracing) => written(log, (one) => one.recordRequest(record(facts), COMPLETE), tracing);

const served = {
  request: { host: "A.test:80", target: "/v1?x=1" },
  fields: { "X-Forwarded-For": "forged" },
  sentLines: linesOf({ "user-agent": 'cu"rl', "X-Forwarded-For": "192.0.2.7", "X-Forwarded-Proto": "http" }),
  attempts: { endpoint },
};

t.test("each format, whole", async (t) => {
  t.equal(
    lineOf({}, served),
    `{"level":30,"time":${START + 250},"msg":"request","client":"192.0.2.7:50123","method":"GET","host":"A.test:80",` +
      `"target":"/v1?x=1","protocol":"HTTP/1.1","status":200,"backend":"10.0.0.5:61001","attempts":1,"request_id":"id-1",` +
      `"bytes_in":3,"bytes_out":5,"duration_ms":250,"ended_by":"backend","phase":"response","cause":"complete"}\n`,
  );
  t.equal(
    lineOf({ format: "gorouter" }, served),
    `A.test:80 - [2025-01-01T00:00:00.042000000Z] "GET /v1?x=1 HTTP/1.1" 200 3 5 "-" "cu\\"rl" "192.0.2.7:50123" ` +
      `"10.0.0.5:61001" x_forwarded_for:"192.0.2.7" x_forwarded_proto:"http" vcap_request_id:"id-1" ` +
      `response_time:0.250000 gorouter_time:0.001000 app_id:"guid" app_index:"2" instance_id:"6f1e" x_cf_routererror:"-"\n`,
  );
  t.equal(
    lineOf({ format: "2012" }, served),
    `a.test - [31/Dec/2024:20:30:00 -0330] "GET /v1?x=1 HTTP/1.1" 200 105 "-" "cu\\x22rl" 192.0.2.7 ` +
      `response_time:0.250 app_id:guid\n`,
  );
});

t.test("a duration in JSON has up to three decimals", async (t) => {
  const shown = [0, 0.0004, 0.05, 1.9996, 12.3456].map((ms) => /"duration_ms":([^,]+)/.exec(lineOf({}, { ms }))[1]);
  t.strictSame(shown, ["0", "0", "0.05", "2", "12.346"]);
});

t.test("a request that reached no backend shows the client's own headers", async (t) => {
  const lost = { attempts: null, status: 404, routerError: "unknown_route", fields: { Referer: "r", referer: "2nd" } };
  t.match(
    lineOf({ format: "gorouter" }, lost),
    ` 404 3 5 "r" "-" "192.0.2.7:50123" "-" x_forwarded_for:"-" x_forwarded_proto:"-" vcap_request_id:"id-1" ` +
      `response_time:0.250000 gorouter_time:0.250000 app_id:"-" app_index:"-" instance_id:"-" x_cf_routererror:"unknown_route"\n`,
  );
  t.match(lineOf({ format: "2012" }, lost), / app_id:0\n$/);
});

t.test("extra fields", async (t) => {
  const fieldsOf = (attempts) =>
    /instance_id:"-" (.*) x_cf_routererror/.exec(
      lineOf({ format: "gorouter", fields: EXTRA_LOG_FIELDS }, { attempts }),
    )[1];
  const line = (backend, dial, failed, lost, local = "-") =>
    `backend_time:${backend} dial_time:${dial} dns_time:"-" tls_time:"-" failed_attempts:${failed} ` +
    `failed_attempts_time:${lost} local_address:"${local}"`;
  const retried = { count: 2, startedAt: 51, connectedAt: 61, localAddress: "10.0.0.1:4000" };
  t.equal(fieldsOf({}), line("0.249000", '"-"', 0, '"-"'), "on a pooled connection");
  t.equal(fieldsOf(retried), line("0.199000", "0.010000", 1, "0.050000", "10.0.0.1:4000"));
  t.equal(fieldsOf({ count: 3, connectedAt: -1, answeredAt: -1 }), line('"-"', '"-"', 3, "0.249000"));
  t.equal(fieldsOf(null), line('"-"', '"-"', 0, '"-"'));
  t.has(JSON.parse(lineOf({ fields: EXTRA_LOG_FIELDS }, { attempts: retried })), {
    ...{ backend_time: 0.199, dial_time: 0.01, dns_time: null, failed_attempts: 1, local_address: "10.0.0.1:4000" },
  });
});

t.test("extra headers come last, then those of tracing, each once", async (t) => {
  const facts = { sentLines: linesOf({ Status: "mine", "X-B3-TraceId": "t", b3: "t-s", traceparent: "p" }) };
  const headers = ["Status", "B3"];
  t.equal(
    lineOf({ format: "gorouter", headers }, facts, { b3: true, w3c: true }).split('x_cf_routererror:"-"')[1],
    ` status:"mine" b3:"t-s" x_b3_traceid:"t" x_b3_spanid:"-" x_b3_parentspanid:"-" traceparent:"p" tracestate:"-"\n`,
  );
  t.has(JSON.parse(lineOf({ headers }, facts)), { status: 200, headers: { status: "mine", b3: "t-s" } });
});

t.test("the query is redacted, whatever the method", async (t) => {
  const hashed = "/p?hash=a9993e364706816aba3e25717850c26c9cd0d89d";
  for (const format of ["json", "gorouter", "2012"]) {
    const targetOf = (redactQuery, method, target = "/p?abc") =>
      /\/p[^ "]*/.exec(lineOf({ format, redactQuery }, { request: { method, target } }))[0];
    t.strictSame(
      [targetOf("all", "GET"), targetOf("hash", "GET"), targetOf("hash", "GET", "/p"), targetOf("all", "POST")],
      ["/p", hashed, "/p", "/p"],
    );
    t.equal(targetOf("hash", "DELETE"), hashed);
    t.not(targetOf("hash", "GET", hashed), hashed, "a client's own query may look like a hash");
  }
});

t.test("so is the query of a URL in a logged field, and no other question mark", async (t) => {
  const fields = {
    Referer: "page?token=a b",
    "X-Original-Uri": "/in?token=1",
    Link: "<https://a.test/next?token=2>; rel=next",
    "Sec-CH-UA-Mobile": "?0",
  };
  const log = { headers: Object.keys(fields), redactQuery: "all" };
  t.strictSame(Object.values(JSON.parse(lineOf(log, { fields })).headers), [
    "page",
    "/in",
    "<https://a.test/next",
    "?0",
  ]);
  for (const format of ["json", "gorouter", "2012"]) {
    t.match(lineOf({ ...log, format, redactQuery: "none" }, { fields }), /token/);
    t.match(lineOf({ ...log, format, redactQuery: "hash" }, { fields }), /^(?!.*token).*"page\?hash=[\da-f]{40}"/);
    t.notMatch(lineOf({ ...log, format }, { sentLines: linesOf(fields) }), /token/);
  }
});

t.test("a tunnel's line is redacted once, even if the tunnel opened before that was asked for", async (t) => {
  const opened = record({ status: 101, request: { target: "/p?abc" }, fields: { Referer: "http://a.test/?abc" } });
  const counts = { duration: 1, closeCode: 1000, bytesIn: 0, bytesOut: 0, framesIn: 0, framesOut: 0 };
  for (const redactQuery of ["none", "hash"]) {
    const note = written({ format: "2012", redactQuery }, (log) => log.tunnelNote(opened));
    const tunnel = { note, endedBy: "client", fault: null, ...counts };
    const line = written({ format: "2012", redactQuery: "hash" }, (log) => log.recordTunnel(tunnel));
    t.strictSame(line.match(/\?[^ "]*/g), Array(2).fill("?hash=a9993e364706816aba3e25717850c26c9cd0d89d"));
  }
});

t.test("addresses are left out in every format, even of a tunnel that opened before that was asked for", async (t) => {
  const counts = { duration: 1, closeCode: 1000, bytesIn: 0, bytesOut: 0, framesIn: 0, framesOut: 0 };
  const expected = {
    json: /"client":null,.*"x_forwarded_for":null/,
    gorouter: /rl" "-" "10.0.0.5:61001" x_forwarded_for:"-"/,
    2012: /rl" - response_time/,
  };
  for (const [format, shape] of Object.entries(expected)) {
    const shown = { format, headers: ["X-Forwarded-For"] };
    const hidden = { ...shown, clientAddress: false, forwardedFor: false };
    const note = written(shown, (log) => log.tunnelNote(record(served)));
    const closed = written(hidden, (log) => log.recordTunnel({ note, endedBy: "client", fault: null, ...counts }));
    for (const line of [lineOf(hidden, served), closed]) {
      t.match(line, shape);
      t.notMatch(line, "192.0.2.7");
    }
  }
});

t.test("text is quoted and targets are encoded as Go does", async (t) => {
  t.equal(
    goQuote(utf8("é😀\t\x7f\\\u0085\u2028\u00a0\u{e0001}")),
    String.raw`"é😀\t\x7f\\\u0085\u2028\u00a0\U000e0001"`,
  );
  t.equal(goQuote("\xff\xc3(\xed\xa0\x80"), String.raw`"\xff\xc3(\xed\xa0\x80"`);
  t.equal(goTarget('/a%41(b)?"'), '/a%41(b)?"');
  t.equal(goTarget(utf8('/é"%41?"')), '/%C3%A9%22A?"');
});

t.test("whatever a client sends, a line is one line of bounded length with every field in its place", async (t) => {
  const quoted = String.raw`"(?:[^"\\\p{Cc}\u2028\u2029]|\\.)*"`;
  const shapes = {
    json: { test: (line) => JSON.parse(line).status === 200 && /^[ -~]*\n$/.test(line) },
    gorouter: new RegExp(
      String.raw`^\S* - \[\S+\] ${quoted} 200 3 5( ${quoted}){4}( \w+:(${quoted}|[\d.]+)){10}\n$`,
      "u",
    ),
    2012: /^\S+ - \[.{26}\] "[ !#-~]+" 200 105 "[ !#-~]+" "[ !#-~]+" \S+ response_time:\S+ app_id:\S+\n$/,
  };
  const piece = fc.constantFrom('"', "\\", " ", "a", "\t", "\x1b", "\xff", utf8("\u2028"), utf8("語"), '" x:"');
  const text = fc
    .tuple(fc.array(piece, { minLength: 1, maxLength: 6 }), fc.constantFrom(1, 60, 3000))
    .map(([pieces, times]) => pieces.join("").repeat(times));
  for (const [format, shape] of Object.entries(shapes)) {
    const property = fc.property(text, text, text, (one, two, three) => {
      const sentLines = linesOf({ Referer: one, "User-Agent": two, "X-Forwarded-For": three, "X-More": one });
      const attempts = { endpoint: endpointAt(1, { app: two }) };
      const request = { method: one, host: two, target: `/${three}\n?${one}` };
      const line = lineOf({ format, headers: ["X-More"] }, { request, sentLines, attempts });
      return Buffer.byteLength(line) <= 4096 && shape.test(line);
    });
    t.doesNotThrow(() => fc.assert(property, { seed: 4, numRuns: 40 }), format);
  }
});

t.test("a tunnel's line is in the format of the time that it closes", async (t) => {
  const opened = record({ ...served, status: 101, request: { target: utf8("/é") } });
  const note = written({ format: "gorouter" }, (log) => log.tunnelNote(opened));
  t.match(note, /^[ -~]+$/);
  const counts = { duration: 1800, closeCode: 1000, bytesIn: 7, bytesOut: 9, framesIn: 1, framesOut: 2 };
  const closed = (format) =>
    written({ format }, (log) => log.recordTunnel({ note, endedBy: "client", fault: null, ...counts }));
  t.match(
    closed("gorouter"),
    /\.042000000Z\] "GET \/%C3%A9 HTTP\/1.1" 101 7 9 "-" "cu\\"rl" .* response_time:2.000000 /,
  );
  t.match(closed("2012"), /20:30:02 -0330\] "GET \/\\xC3\\xA9 HTTP\/1.1" 101 109 .* app_id:guid\n$/);
  t.has(JSON.parse(closed("json")), {
    msg: "tunnel",
    target: "/é",
    duration_ms: 1800,
    frames_out: 2,
    close_code: 1000,
  });
});
