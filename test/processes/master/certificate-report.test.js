import { text } from "node:stream/consumers";
import t from "tap";
import { CertificateStore } from "#lib/certificates/store";
import { certificateRows, certificateTable } from "#lib/cli/certs";
import { render } from "#lib/observe/exposition";
import { CertificateReport } from "#lib/processes/master/certificates/report";
import { certificateFamilies } from "#lib/processes/master/monitoring/certificate-metrics";

const DAY = 86_400_000;
const AWKWARD = 'no "A" record\n\\ \x1b[31m<b>';

function reportOf(certificates, orders = []) {
  const store = new CertificateStore();
  for (const [name, source, daysLeft, days = 90] of certificates) {
    const notAfter = Date.now() + daysLeft * DAY;
    const dates = { notBefore: notAfter - days * DAY, notAfter };
    const certificate = { id: name, names: [name], source, origin: `${name}.pem`, issuer: "CA", ...dates };
    store.put({ ...certificate, identity: { chain: "chain", key: "the private key" } });
  }
  const unset = { state: "failing", attempts: 1, lastError: AWKWARD, nextAttemptAt: Date.now() + DAY };
  return { store, report: new CertificateReport(store, () => orders.map((order) => ({ ...unset, ...order }))) };
}

const listingOf = (report) => JSON.parse([...report.listing()].join(""));
const seriesOf = async (report) => (await text(render(certificateFamilies(report)))).match(/^router2g_.*/gm);

t.test("orders come first, a renewal shares its certificate's entry, and the rest go by their ends", async (t) => {
  const { report, store } = reportOf(
    [
      ["late.test", "file", 80],
      ["old.test", "file", -1],
      ["due.test", "acme", 1.5, 6],
      ["next.test", "file", 91],
    ],
    [{ name: "new.test", state: "ordering", attempts: 0, lastError: null }, { name: "due.test" }],
  );
  const listing = listingOf(report);
  t.strictSame(
    listing.map(({ names, source, state, not_after }) => `${names} ${source} ${state} ${not_after !== null}`),
    [
      "due.test acme failing true",
      "new.test acme ordering false",
      "old.test file expired true",
      "late.test file valid true",
      "next.test file not_yet_valid true",
    ],
  );
  t.equal(listing[0].last_error, AWKWARD);
  t.notMatch(JSON.stringify([listing, report.overview(), report.explain("late.test")]), "private key");

  const escaped = String.raw`no "A" record\u000a\ \u001b[31m<b>`;
  t.equal(
    certificateTable(listing).split("\n").at(-1),
    `due.test: failing, 1 failed attempt, next attempt in 24h. ${escaped}`,
  );
  const series = await seriesOf(report);
  t.match(series.join("\n"), /^router2g_acme_renewal_life_left_ratio\{name="due.test"\} 0\.2(5|49\d+)$/m);
  t.match(series.at(-1), String.raw`{name="due.test",error="no \"A\" record\n\\ `);

  store.remove("old.test");
  t.equal(listingOf(report).length, 4, "it follows the store");
  t.strictSame(listingOf(reportOf([]).report), []);
});

t.test("explain says which certificate a client gets", async (t) => {
  const { report, store } = reportOf(
    [
      ["*.shop.test", "file", 30.5],
      ["old.test", "file", -3],
    ],
    [{ name: "*.new.test" }],
  );
  const said = (host) => certificateRows(report.explain(host)).join("\n");
  t.equal(said("a.shop.test"), "Certificate,*.shop.test, from *.shop.test.pem; it ends in 30d");
  t.match(said("old.test"), "it expired 3d ago");
  t.equal(said("shop.test"), "Certificate,none fits and there is no default, so the handshake fails");
  store.setFallback("old.test");
  t.match(said("127.0.0.1"), "none fits, so a client gets the default: old.test");
  t.match(said("a.new.test"), /none fits.*\nOrder,\*\.new\.test: failing/);
});

t.test("20,000 are listed in small pieces, and the worst stay in the bounded views", async (t) => {
  const names = Array.from({ length: 20_000 }, (_, number) => `site-${number}.test`);
  const certificates = [...names.map((name) => [name, "acme", 29]), ["worst.test", "acme", 1]];
  const orders = [...names.slice(0, 1000).map((name) => ({ name })), { name: "worst.test", attempts: 9 }];
  const { report } = reportOf(certificates, orders);
  t.equal(listingOf(report).length, 20_001);
  t.ok([...report.listing()].every(({ length }) => length < 100_000));
  const series = await seriesOf(report);
  t.equal(series.length, 2 + 5 + 4 * 100);
  t.equal(series.filter((line) => line.includes("worst.test")).length, 4);
  t.match(report.overview(), {
    rows: { length: 50, 0: { names: ["worst.test"] } },
    certificates: 20_001,
    orders: 1001,
  });
});
