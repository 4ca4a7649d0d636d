// These share a process, since loading and warming up the router costs more than most of them. Each also runs alone.
import "./connections/balancing.js";
import "./connections/hashing.js";
import "./connections/endings.js";
import "./connections/websockets.js";
import "./connections/upgrades.js";
import "./connections/pipelining.js";
import "./connections/connection-logins.js";
