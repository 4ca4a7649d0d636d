// Loaded into a daemon with --import. No input is known to make the engine throw, so certain frames are made to.
import transport from "spdy-transport";

const { parser, framer: Framer } = transport.protocol.spdy;

function plant(prototype, method, isTriggered) {
  const original = prototype[method];
  prototype[method] = function (...args) {
    if (isTriggered(...args)) throw new Error(`planted in ${method}`);
    return original.apply(this, args);
  };
}

plant(Object.getPrototypeOf(parser.create({})), "onGoawayFrame", () => true);
plant(Framer.prototype, "responseFrame", ({ headers }) => headers.includes("x-explode"));
plant(Framer.prototype, "headersFrame", () => true);
plant(Framer.prototype, "windowUpdateFrame", ({ id }) => id !== 0);
