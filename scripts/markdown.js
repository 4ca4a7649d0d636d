// As much of Markdown as the manual's checks need.

/** The rows of every table, each as an object whose keys are its table's headings. */
export function tableRows(page) {
  const cells = (line) =>
    line
      .split(/(?<!\\)\|/)
      .slice(1, -1)
      .map((cell) => cell.trim());
  return (page.match(/(?:^\|.*\n)+/gm) ?? []).flatMap((table) => {
    const [headings, , ...rows] = table.trimEnd().split("\n").map(cells);
    return rows.map((row) => Object.fromEntries(headings.map((heading, at) => [heading, row[at]])));
  });
}

export function codeSpans(text) {
  return [...text.matchAll(/`([^`]+)`/g)].map(([, code]) => code);
}

export function withoutLinks(text) {
  return text.replace(/\[([^\]]*)\]\([^)]*\)/g, "$1");
}
