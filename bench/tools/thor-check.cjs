// Loaded into each of thor's workers, which take any message for their echo. Also thor's --generator.
const { createRequire } = require("node:module");
const WebSocket = createRequire(require.resolve("thor/mjolnir.js"))("ws");

let serial = 0;

/** Each message is unlike every other, so an echo on the wrong connection is seen. */
exports.utf8 = (size, done) => done(undefined, "".padEnd(size, `${process.pid}.${serial++} `));

const { send, emit } = WebSocket.prototype;

WebSocket.prototype.send = function (message, ...rest) {
  this.awaited = message;
  return send.call(this, message, ...rest);
};

WebSocket.prototype.emit = function (event, ...args) {
  if (event === "message") {
    if (String(args[0]) !== this.awaited) process.send({ type: "wrong" });
    this.awaited = undefined;
  }
  return emit.call(this, event, ...args);
};
