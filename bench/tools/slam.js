// slam, observed. It takes slam's own arguments.
import cluster from "node:cluster";
import { Observer } from "./observer.js";

const observer = new Observer();
const totals = { transactions: 0, replies: 0, right: 0, responseMs: 0 };
let ready = 0;

function onMessage(message) {
  switch (message.cmd) {
    case "SLAM_OK":
      if (++ready === Object.keys(cluster.workers).length) observer.startClock();
      break;
    case "CHECKED":
      for (const name of Object.keys(totals)) totals[name] += message.totals[name];
      for (const [cause, count] of Object.entries(message.errors)) observer.fail(cause, count);
  }
}

observer.run({ tool: "slam/bin/slam", check: "./slam-check.cjs", onMessage, figures: () => totals });
