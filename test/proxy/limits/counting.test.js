import t from "tap";
import { clientKey } from "#lib/proxy/limits/client-key";
import { GENERATION, MOST_TOLD, RateLimiter } from "#lib/proxy/limits/rate-limiter";
import { ConnectionLimiter } from "#lib/proxy/limits/connection-limiter";

function ratesOf(rate, burst) {
  const rates = new RateLimiter();
  rates.setLimit(rate, burst);
  return rates;
}

/** Offers one client's requests to four workers at random for 20 s, and returns how many were let in. */
function offer({ rate, burst, perSecond }) {
  const workers = Array.from({ length: 4 }, () => ratesOf(rate, burst));
  let [admitted, seed] = [0, 1];
  for (let now = 1; now <= 20_000; now++) {
    seed = (seed * 48271) % 0x7fffffff;
    if (now % (1000 / perSecond) === 0 && workers[seed % 4].spend("a", now) === 0) admitted++;
    if (now % 25 !== 0) continue;
    const teller = workers[(now / 25) % 4];
    const spending = teller.takeSpending(now);
    for (const other of workers) if (other !== teller) other.charge(spending, now);
  }
  return admitted;
}

t.test("an IPv6 client is its /64, however it is written", async (t) => {
  const keys = {
    "192.0.2.7": ["192.0.2.7", "::ffff:192.0.2.7", "0:0:0:0:0:FFFF:c000:207"],
    "2001:db8:0:0::/64": ["2001:db8::7", "2001:0DB8:0:0:1:2:3:4", "2001:db8::", "2001:db8::ffff:1.2.3.4"],
    "2001:db8:0:1::/64": ["2001:db8::1:0:0:0:7", "2001:db8:0:1::"],
    "0:0:0:0::/64": ["::", "::1", "::192.0.2.7"],
    "fe80:0:0:0::/64": ["fe80::1%eth0", "fe80::1%br-0.5"],
  };
  for (const [key, addresses] of Object.entries(keys)) for (const one of addresses) t.equal(clientKey(one), key, one);
});

t.test("a bucket gives its burst, then its rate, and says how long to wait", async (t) => {
  const rates = ratesOf(2, 3);
  t.strictSame(
    [0, 0, 0, 0, 499, 501, 502].map((now) => rates.spend("a", now)),
    [0, 0, 0, 1, 1, 0, 1],
  );
  t.equal(rates.spend("b", 502), 0, "another has its own");
  rates.charge([["a", 9]], 502);
  t.equal(rates.spend("a", 502), 5, "what others let in is owed");
});

t.test("workers together keep to the rate, and refuse nothing below it", async (t) => {
  const flooded = offer({ rate: 100, burst: 10, perSecond: 1000 });
  t.ok(Math.abs(flooded - 2000) <= 100, `${flooded} in 20 s at 100 a second`);
  t.equal(offer({ rate: 600, burst: 10, perSecond: 500 }), 10_000);
});

t.test("any number of addresses take bounded room, and do not free a client that keeps asking", async (t) => {
  const rates = ratesOf(1, 2);
  let admitted = 0;
  for (let i = 0; i < 5 * GENERATION; i++) {
    rates.spend(`client ${i}`, 0);
    if (i % 1000 === 0 && rates.spend("greedy", 0) === 0) admitted++;
  }
  t.equal(admitted, 2);
  t.ok(rates.size <= 2 * GENERATION);
  const spending = rates.takeSpending(0);
  t.strictSame([spending.length, spending[0]], [MOST_TOLD, ["greedy", 2]]);
  rates.takeSpending(3000);
  t.equal(rates.size, 0, "full buckets are forgotten");
});

t.test("others hear of a seat that has lasted a tick, and of its end at once", async (t) => {
  let falls = 0;
  const seats = new ConnectionLimiter(() => falls++);
  seats.setLimit(3);
  seats.take("a");
  t.strictSame(seats.takeRises(), []);
  seats.take("a");
  t.strictSame(seats.takeRises(), [["a", 1]]);
  seats.setElsewhere([["a", 1]]);
  t.strictSame([seats.hasRoom("a"), seats.hasRoom("b")], [false, true]);
  seats.free("a");
  t.strictSame([falls, seats.takeRises()], [0, []]);
  seats.free("a");
  t.strictSame([falls, seats.takeFalls()], [1, [["a", 0]]]);
});
