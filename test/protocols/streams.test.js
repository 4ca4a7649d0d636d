// These share a process, since starting one costs more than most of them. Each also runs alone.
import "./streams/byte-queue.js";
import "./streams/windows.js";
import "./streams/sharing.js";
import "./http2/hpack.js";
import "./http2/nghttp2.js";
import "./spdy/compression.js";
import "./spdy/frames.js";
