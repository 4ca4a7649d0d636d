// These share a process, since loading and warming up the router costs more than most of them. Each also runs alone.
import "./http2/requests.js";
import "./http2/resets.js";
import "./http2/curl.js";
import "./http2/connections.js";
import "./http2/deadlines.js";
import "./http2/backends.js";
import "./http2/pool.js";
import "./http2/floods.js";
import "./http2/sharing.js";
import "./http2/exceptions.js";
