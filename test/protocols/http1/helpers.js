import { forEachField } from "#lib/protocols/http/fields";
import { Step } from "#lib/protocols/http1/parser";

export function pairsOf(lines) {
  const pairs = [];
  forEachField(lines, (name, value) => pairs.push([name, value]));
  return pairs;
}

/** The messages that a parser finds in the pieces, and its failure if it has one. */
export function parseAll(parser, pieces) {
  const messages = [];
  for (const piece of pieces) {
    // As in the shared buffer, other bytes lie around the piece, and it is overwritten afterwards.
    const bytes = Buffer.from(`\r\n\r\n${piece}\r\n\r\n`, "latin1");
    for (let at = 4, step; step !== Step.More; at = parser.at) {
      step = parser.next(bytes, at, 4 + piece.length);
      const message = messages.at(-1);
      if (step === Step.Failure) return { messages, failure: parser.failure };
      if (step === Step.Body) message.body += bytes.toString("latin1", parser.bodyStart, parser.at);
      if (step === Step.End) message.trailers = pairsOf(parser.trailers);
      if (step === Step.Head) {
        const { fields, ...head } = parser.takeHead();
        messages.push({ ...head, fields: pairsOf(fields.without(0)), body: "", trailers: null });
      }
    }
    bytes.fill("!");
  }
  return { messages, failure: null };
}

export function cutAt(wire, points) {
  const cuts = [0, ...points.map((point) => point % (wire.length + 1)).sort((a, b) => a - b), wire.length];
  return cuts.slice(1).map((end, index) => wire.slice(cuts[index], end));
}
