// These share a process, since loading and warming up the router costs more than most of them. Each also runs alone.
import "./spdy/streams.js";
import "./spdy/limits.js";
