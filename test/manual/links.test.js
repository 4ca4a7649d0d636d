import { existsSync } from "node:fs";
import { dirname, join } from "node:path";
import t from "tap";
import { withoutLinks } from "../../scripts/markdown.js";
import { filesUnder, ROOT } from "../../scripts/project.js";
import { readPage } from "../../testkit/manual.js";

const manual = filesUnder("docs").filter((file) => file.endsWith(".md"));
const pages = ["README.md", "examples/README.md", "bench/README.md", "prove/README.md", ...manual];
const prose = (page) => readPage(page).replace(/^ *```.*?^ *```$/gms, "");

function linksIn(page) {
  const text = prose(page).replace(/`[^`\n]*`/g, "");
  const targets = [...text.matchAll(/\]\(([^)\s]+)|\b(?:src|srcset|href)="([^"]+)"/g)].map(([, a, b]) => a ?? b);
  return targets.filter((target) => !/^[a-z]+:/.test(target));
}

/** As GitHub makes them: a repeated heading gains a number. */
function anchorsIn(page) {
  const slugs = [...prose(page).matchAll(/^#+ (.*)/gm)].map(([, heading]) =>
    withoutLinks(heading)
      .toLowerCase()
      .replace(/[^\p{L}\d _-]/gu, "")
      .replaceAll(" ", "-"),
  );
  return slugs.map((slug, at) => {
    const earlier = slugs.slice(0, at).filter((other) => other === slug).length;
    return earlier === 0 ? slug : `${slug}-${earlier}`;
  });
}

function resolves(page, link) {
  const [path, anchor] = link.split("#");
  const target = path ? join(dirname(page), path) : page;
  return existsSync(join(ROOT, target)) && (!anchor || anchorsIn(target).includes(anchor));
}

t.test("every relative link and anchor resolves", async (t) => {
  for (const page of pages) {
    const broken = linksIn(page).filter((link) => !resolves(page, link));
    t.strictSame(broken, [], page);
  }
});

t.test("the README links every page", async (t) => {
  const linked = linksIn("README.md");
  const missing = manual.filter((page) => !linked.includes(page));
  t.strictSame(missing, []);
});

t.test("every source file and folder that a page names exists", async (t) => {
  const named = pages.flatMap(
    (page) =>
      prose(page).match(/(?<=`)(?:lib|test|scripts|prove|bench(?!\/results)|native\/src)\/[\w./-]*(?=`)/g) ?? [],
  );
  t.ok(named.includes("bench/rows.js"));
  t.strictSame(
    named.filter((path) => !existsSync(join(ROOT, path))),
    [],
  );
});
