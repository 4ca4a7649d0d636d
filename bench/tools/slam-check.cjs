// Loaded into each of slam's workers, which take any closed connection for a success and never give up on an open one.
const net = require("node:net");

const TIMEOUT_MS = Number(process.env.BENCH_TIMEOUT_MS);
const PAGE = Buffer.from(process.env.BENCH_PAGE);

const totals = { transactions: 0, replies: 0, right: 0, responseMs: 0 };
const errors = {};

/**
 * @param {Buffer} reply
 * @returns {string | undefined}
 */
function faultIn(reply) {
  const headEnd = reply.indexOf("\r\n\r\n");
  if (headEnd < 0) return "the connection closed before a reply";
  const status = reply.latin1Slice(0, reply.indexOf("\r\n"));
  if (!/^HTTP\/1\.[01] 200\b/.test(status)) return `the reply was ${JSON.stringify(status.slice(0, 80))}`;
  return PAGE.equals(reply.subarray(headEnd + 4)) ? undefined : "the body differs from the page";
}

/** @param {string | undefined} fault */
function count(fault) {
  totals.transactions++;
  if (fault === undefined) totals.right++;
  else errors[fault] = 1 + (errors[fault] ?? 0);
}

const { createConnection } = net;

net.createConnection = (...args) => {
  const started = performance.now();
  const chunks = [];
  const socket = createConnection(...args);
  socket.setTimeout(TIMEOUT_MS, () => socket.destroy(new Error(`no reply for ${TIMEOUT_MS} ms`)));
  socket.on("data", (chunk) => chunks.push(chunk));
  socket.on("error", (error) => socket.readableEnded || count(error.code ?? error.message));
  socket.on("end", () => {
    totals.replies++;
    totals.responseMs += performance.now() - started;
    count(faultIn(Buffer.concat(chunks)));
  });
  return socket;
};

// This listener comes before slam's own, so the counts arrive before the results that slam exits on.
process.on("message", ({ cmd }) => {
  if (cmd === "SLAM_STOP") process.send({ cmd: "CHECKED", totals, errors });
});
