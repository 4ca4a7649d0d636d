import "./http2/hpack.js";
import "./http2/nghttp2.js";
