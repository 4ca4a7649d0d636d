// The faults of a response's head that RFC 9112 lets a proxy mend: LF for CRLF (§2.2), runs of blanks in the status line
// (§4), blanks before a colon (§5.1) and folded fields (§5.2). Lines here include their end.

const STATUS_LINE = /^HTTP\/1\.\d[ \t]+[1-9]\d\d(?:[ \t][\t\x20-\x7e\x80-\xff]*)?\r?\n$/;
const FIELD_LINE = /^[!#$%&'*+.^`|~\w-]+[ \t]*:[\t\x20-\x7e\x80-\xff]*\r?\n$/;
const FOLDED_LINE = /^[ \t][\t\x20-\x7e\x80-\xff]*\r?\n$/;
const FOLDED_FRAMING = /^(content-length|transfer-encoding)[ \t]*:.*\r?\n[ \t]/im;

export function isMendableStatusLine(line: string): boolean {
  return STATUS_LINE.test(line);
}

export function isMendableFieldLine(line: string, followsField: boolean): boolean {
  return line === "\n" || FIELD_LINE.test(line) || (followsField && FOLDED_LINE.test(line));
}

/** The name of a framing field that is folded. Nobody can say where such a message ends. */
export function foldedFramingField(section: string): string | undefined {
  return FOLDED_FRAMING.exec(section)?.[1];
}

/** A head or a trailer section of mendable lines, as it should have been written. */
export function mend(section: string): string {
  return section
    .replace(/^(HTTP\/1\.\d)[ \t]+(\d+)[ \t]*/, "$1 $2 ")
    .replace(/\r?\n[ \t]+/g, " ")
    .replace(/\r?\n/g, "\r\n")
    .replace(/^([^\s:]+)[ \t]+:/gm, "$1:");
}
