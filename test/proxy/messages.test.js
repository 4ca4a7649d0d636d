// These share a process, since loading and warming up the router costs more than most of them. Each also runs alone.
import "./messages/framing.js";
import "./messages/limits.js";
import "./messages/errors.js";
import "./messages/matching.js";
import "./messages/fields.js";
import "./messages/strictness.js";
