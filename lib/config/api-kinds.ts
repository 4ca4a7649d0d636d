import { MASK } from "./addresses.js";
import { scalar } from "./kinds.js";

/** It must fit in a header. */
export const bearerToken = scalar({
  what: "a token of 32 characters or more, in ASCII and with no blank",
  mend: "Make one with `openssl rand -hex 32`.",
  parse: (text) => (/^[\x21-\x7e]{32,4096}$/.test(text) ? text : null),
  show: () => MASK,
  secret: true,
});
