import "./streams/byte-queue.js";
import "./streams/windows.js";
import "./streams/sharing.js";
