import "./spdy/compression.js";
import "./spdy/frames.js";
