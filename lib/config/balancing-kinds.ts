import { MOST_WEIGHT, parseBalancing } from "../routing/balancing.js";
import { BALANCING_FORM } from "./api-forms.js";
import { integer, scalar } from "./kinds.js";

export const weight = integer(1, MOST_WEIGHT);

export const routeBalancing = scalar({
  what: "a way of balancing",
  mend:
    "Give round-robin, least-connection, hash:client, hash:header:NAME or hash:cookie:NAME. " +
    "A hash may end in a bound on load of 1 or more, as in hash:client:1.25.",
  parse: (text) => parseBalancing(text) ?? parseBalancing(text.toLowerCase().replace(/^(round|least)_/, "$1-")),
  api: BALANCING_FORM,
  json: { type: "string", pattern: "^(round-robin|least-connection|hash:.+)$" },
});
