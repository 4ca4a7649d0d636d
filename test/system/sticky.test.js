import { once } from "node:events";
import t from "tap";
import WebSocket from "ws";
import { startPlatform } from "../../testkit/platform.js";

const platform = await startPlatform(t);
const { fetch, answers } = platform;
const pinnedTo = (id) => ({ fields: { Cookie: `JSESSIONID=s; __VCAP_ID__=${id}` } });
const pinIn = ({ fields }) => fields.all("set-cookie").filter((cookie) => cookie.startsWith("__VCAP_ID__"));

/** Answers with its name, and with the fields that the request's `Answer-With` holds as JSON. */
const obliging = (name) => ({
  handler: (request, response) => response.writeHead(200, JSON.parse(request.headers["answer-with"] ?? "{}")).end(name),
});
const asking = (fields, more) => ({ fields: { "Answer-With": JSON.stringify(fields), ...more } });

const apps = await platform.apps(t, "s.test", { a: {}, b: {} }, obliging);
await platform.apps(t, "one.test", { only: {} }, obliging);

t.test("the pin follows the session cookie's lifetime", async (t) => {
  const plain = "__VCAP_ID__=only; Path=/; HttpOnly";
  const rows = [
    ["JSESSIONID=1", [plain]],
    [["other=1; Secure", "JSESSIONID=1; Path=/x; Domain=one.test; Max-Age=600"], [plain]],
    ["JSESSIONID=; max-age=-1", ["__VCAP_ID__=only; Path=/; Max-Age=0; HttpOnly"]],
    [
      "JSESSIONID=1; expires=Wed, 09-Jun-2032 10:18:14 GMT; secure; samesite=none; Partitioned",
      ["__VCAP_ID__=only; Path=/; Expires=Wed, 09 Jun 2032 10:18:14 GMT; HttpOnly; Secure; SameSite=None; Partitioned"],
    ],
    ["JSESSIONID=1; Expires=never; SameSite=odd", [plain]],
    ["jsessionid=1", []],
    ["other=JSESSIONID", []],
    [["JSESSIONID=1", "__VCAP_ID__=mine"], ["__VCAP_ID__=mine"]],
  ];
  for (const [cookies, expected] of rows) {
    t.strictSame(pinIn(await fetch("one.test", asking({ "Set-Cookie": cookies }))), expected, String(cookies));
  }
});

t.test("the pin holds only beside a session cookie", async (t) => {
  t.strictSame(await answers(4, "s.test", pinnedTo("b")), ["b", "b", "b", "b"]);
  t.strictSame(pinIn(await fetch("s.test", pinnedTo("b"))), [], "and is not set again");
  const split = { fields: { Cookie: ["__VCAP_ID__=a", "JSESSIONID=s"] } };
  t.strictSame(await answers(2, "s.test", split), ["a", "a"]);
  t.strictSame(await answers(2, "s.test", { fields: { Cookie: "__VCAP_ID__=b" } }), ["a", "b"]);
});

t.test("a stale pin is replaced", async (t) => {
  const response = await fetch("s.test", pinnedTo("gone"));
  t.strictSame(pinIn(response), [`__VCAP_ID__=${response.body}; Path=/; HttpOnly`]);
});

t.test("a session whose instance is down moves", async (t) => {
  const { down } = await platform.apps(t, "moves.test", { down: {}, up: {} });
  await down.close();
  const response = await fetch("moves.test", pinnedTo("down"));
  t.strictSame([response.body, pinIn(response)], ["up", ["__VCAP_ID__=up; Path=/; HttpOnly"]]);
});

t.test("WebSockets are pinned, and can be pinned by their handshake", async (t) => {
  for (const app of Object.values(apps)) {
    app.webSockets.on("headers", (lines) => lines.push("Set-Cookie: JSESSIONID=2", `Instance: ${app.name}`));
  }
  for (let round = 0; round < 3; round++) {
    const headers = { Host: "s.test", ...pinnedTo("b").fields };
    const socket = new WebSocket(`ws://127.0.0.1:${platform.daemon.port}`, { headers });
    const [[{ headers: answer }]] = await Promise.all([once(socket, "upgrade"), once(socket, "open")]);
    socket.close();
    t.equal(answer.instance, "b");
    t.strictSame(answer["set-cookie"], ["JSESSIONID=2", "__VCAP_ID__=b; Path=/; HttpOnly"]);
  }
});

t.test("the path is the route's, and an id stays one value", async (t) => {
  await platform.apps(t, "path.test/shop", { 'x; Domain="y"%20': {} }, obliging);
  const [cookie] = pinIn(
    await fetch("path.test", { target: "/Shop/cart", ...asking({ "Set-Cookie": "JSESSIONID=1" }) }),
  );
  t.equal(cookie, "__VCAP_ID__=x%3B%20Domain=%22y%22%2520; Path=/Shop; HttpOnly");
  const escaped = await fetch("path.test", { target: "/%73h%6Fp/cart", ...asking({ "Set-Cookie": "JSESSIONID=1" }) });
  t.match(pinIn(escaped), ["; Path=/%73h%6Fp; "], "as the browser spells it");
  const back = { target: "/shop", fields: { Cookie: `JSESSIONID=1; ${cookie.split(";")[0]}` } };
  t.strictSame(pinIn(await fetch("path.test", back)), [], "it is known when it comes back");
});

t.test("an endpoint with no id pins nobody", async (t) => {
  await platform.apps(t, "anon.test", { anon: { private_instance_id: null } }, obliging);
  t.strictSame(pinIn(await fetch("anon.test", asking({ "Set-Cookie": "JSESSIONID=1" }))), []);
});

t.test("by address, such an endpoint pins too, and its sessions move when it is down", async (t) => {
  const anonymous = { private_instance_id: null };
  const pair = await platform.apps(t, "pair.test", { x: anonymous, y: anonymous }, obliging);
  await platform.configure({ sticky: { by_address: true } });
  const session = asking({ "Set-Cookie": "JSESSIONID=1" });
  t.match(pinIn(await fetch("one.test", session)), [/^__VCAP_ID__=only;/], "an id comes first");
  const idIn = (response) => /^__VCAP_ID__=([0-9a-f]{24});/.exec(pinIn(response)[0])[1];
  const first = await fetch("pair.test", session);
  t.strictSame(await answers(3, "pair.test", pinnedTo(idIn(first))), Array(3).fill(first.body));
  await pair[first.body].close();
  const moved = await fetch("pair.test", pinnedTo(idIn(first)));
  t.not(moved.body, first.body);
  t.not(idIn(moved), idIn(first));
});

t.test("other names, secure cookies and Negotiate", async (t) => {
  const challenge = asking({ "WWW-Authenticate": "Negotiate" });
  t.strictSame(pinIn(await fetch("one.test", challenge)), []);
  await platform.configure({ sticky: { cookies: ["PHPSESSID"], secure: true, negotiate: true } });
  t.strictSame(pinIn(await fetch("one.test", asking({ "Set-Cookie": "JSESSIONID=1" }))), []);
  t.match(pinIn(await fetch("one.test", asking({ "Set-Cookie": "PHPSESSID=1" }))), [/; HttpOnly; Secure$/]);
  t.strictSame(pinIn(await fetch("one.test", challenge)), [
    "__VCAP_ID__=only; Path=/; Max-Age=60; HttpOnly; Secure; SameSite=Strict",
  ]);
  const negotiating = (id) => ({ fields: { Authorization: "Negotiate abc", Cookie: `__VCAP_ID__=${id}` } });
  t.strictSame(await answers(2, "s.test", negotiating("a")), ["a", "a"]);
  t.equal((await fetch("s.test", negotiating("gone"))).status, 502);
  t.equal((await fetch("moves.test", negotiating("down"))).status, 502, "no other instance is tried");
});
