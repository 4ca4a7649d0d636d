import fc from "fast-check";

const text = (unit, constraints) => fc.string({ unit: fc.constantFrom(...unit), ...constraints });
const mixedCase = (name) => fc.constantFrom(name, name.toLowerCase(), name.toUpperCase());
const blank = text(" \t", { maxLength: 2 });
const value = text('ab1 ,;:="\t\xe9\xa0\xff', { maxLength: 12 });
const line = (name, content) => fc.tuple(name, blank, content).map(([n, b, v]) => `${n}:${b}${v}\r\n`);
const ordinaryLines = fc.array(
  line(
    text("abXY09-_!#$%&'*+.^`|~", { minLength: 1, maxLength: 8 }).map((name) => `x${name}`),
    value,
  ),
  { maxLength: 4 },
);
const content = text("ab0\r\n\0\xff", { minLength: 1, maxLength: 40 });

const chunk = fc
  .tuple(content, fc.constantFrom("", "0", "000"), fc.constantFrom("", ";a", ";a=b", ';a="b c"'), fc.boolean())
  .map(([data, zeros, extension, upper]) => {
    const size = data.length.toString(16);
    return `${zeros}${upper ? size.toUpperCase() : size}${extension}\r\n${data}\r\n`;
  });

const body = fc.oneof(
  fc.constant({ framing: "Content-Length: 0\r\n", wire: "" }),
  content.chain((wire) =>
    fc.record({ framing: line(mixedCase("Content-Length"), fc.constant(wire.length)), wire: fc.constant(wire) }),
  ),
  fc.record({
    framing: line(mixedCase("Transfer-Encoding"), mixedCase("Chunked")),
    wire: fc
      .tuple(fc.array(chunk, { maxLength: 3 }), ordinaryLines)
      .map(([chunks, trailers]) => `${chunks.join("")}0\r\n${trailers.join("")}\r\n`),
  }),
);

const message = (startLine, bodies) =>
  fc
    .tuple(startLine, ordinaryLines, bodies, ordinaryLines)
    .map(
      ([start, before, { framing, wire }, after]) => `${start}${before.join("")}${framing}${after.join("")}\r\n${wire}`,
    );

const requestStart = fc
  .tuple(fc.constantFrom("GET", "POST", "PUT", "DELETE", "OPTIONS", "PATCH"), text("ab/.%2F?=&;:@", { maxLength: 12 }))
  .map(([method, target]) => `${method} /${target} HTTP/1.1\r\nHost: a.test\r\n`);
const responseStart = fc
  .constantFrom("200 OK", "404 Not Found", "201 ", "500")
  .map((status) => `HTTP/1.1 ${status}\r\n`);
const pipeline = (one) => fc.array(one, { minLength: 1, maxLength: 3 }).map((messages) => messages.join(""));

export const requests = pipeline(message(requestStart, fc.oneof(body, fc.constant({ framing: "", wire: "" }))));
export const responses = pipeline(message(responseStart, body));

const INTRUDERS = [
  ...["", "\r", "\n", "\r\n", " ", "\t", "\0", "\x0b", "\x7f", ":", ";", ",", "0", "f", "-", "+", "\r\n\r\n"],
  ...["\r\nContent-Length: 3", "\r\nTransfer-Encoding: chunked", "\r\nHost: b.test", "\r\n folded"],
];

/** Valid messages with a byte or two put in, taken out or replaced. */
export function mutated(wires) {
  const edit = fc.tuple(fc.nat(), fc.nat(1), fc.constantFrom(...INTRUDERS));
  return fc.tuple(wires, fc.array(edit, { minLength: 1, maxLength: 2 })).map(([original, edits]) =>
    edits.reduce((wire, [place, removed, inserted]) => {
      const at = place % wire.length;
      return wire.slice(0, at) + inserted + wire.slice(at + removed);
    }, original),
  );
}
