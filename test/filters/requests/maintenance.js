import t from "tap";
import { assertOpen, needing, PROTOCOL_DOWNSTREAMS, runCases } from "../../../testkit/index.js";

const maintain = (stage, request) => stage.daemon.control.call("maintenance", { uri: stage.host, ...request });
const statusOf = async (stage, request) => (await stage.fetch(request)).status;

runCases(t, {
  downstreams: PROTOCOL_DOWNSTREAMS,
  everyDownstream: {
    "maintenance answers with a page whose message stays text, until it is turned off": async (t, stage) => {
      const app = await stage.app();
      await maintain(stage, { message: "<b>Back</b> at {{host}} {host} $& noon", retry_after: 90_000 });
      const page = await stage.fetch({ fields: { Accept: "text/html" } });
      t.equal(page.status, 503);
      t.strictSame(
        ["retry-after", "cache-control"].map((name) => page.fields.get(name)),
        ["90", "no-store"],
      );
      t.match(page.body, /<h1>Down for maintenance<.*Back.*at \{\{host\}\} \{host\} \$&\S+ noon/s);
      t.notMatch(page.body, "<b>");
      t.match((await stage.fetch()).body, "503 Service Unavailable: <b>Back</b>");
      t.equal(app.requests.length, 0);
      await maintain(stage, { off: true });
      t.equal(await statusOf(stage), 200);
    },

    "maintenance covers all under its URI, with or without an endpoint, but for listed addresses": async (t, stage) => {
      await maintain(stage, { uri: `${stage.host}/shop`, allow: ["127.0.0.2"] });
      t.equal(await statusOf(stage, { target: "/shop" }), 503, "with no route");
      await stage.app();
      await stage.app({ uri: `${stage.host}/shop/api` });
      for (const target of ["/shop", "/shop/api/x", "//shop"]) t.equal(await statusOf(stage, { target }), 503, target);
      t.equal(await statusOf(stage, { target: "/shopping" }), 200);
      t.equal(await statusOf(stage, { target: "/shop", localAddress: "127.0.0.2" }), 200);
      t.equal(
        await statusOf(stage, {
          target: "/shop",
          fields: { "X-Forwarded-For": "127.0.0.2" },
          localAddress: "127.0.0.3",
        }),
        503,
      );
    },

    "a wildcard's maintenance covers exact hosts, though it has targets of its own": async (t, stage) => {
      const [uri, host] = [`*.${stage.host}`, `www.${stage.host}`];
      const { address } = await stage.app({ uri: host });
      await stage.daemon.control.call("route-set", { uri, values: [["targets", address]] });
      await maintain(stage, { uri });
      t.equal(await statusOf(stage, { host }), 503);
    },

    ...needing("websockets", {
      "maintenance leaves an open WebSocket alone": async (t, stage) => {
        const tunnel = await stage.tunnel();
        await maintain(stage);
        t.equal(await statusOf(stage), 503);
        await assertOpen(t, tunnel);
      },
    }),
  },
});
