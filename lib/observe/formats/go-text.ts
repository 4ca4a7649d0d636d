// Text as Go's standard library writes it, which is what readers of gorouter's log expect.
import { isUtf8 } from "node:buffer";
import { hexOf } from "./text.js";

const PLAIN = /^[ !#-[\]-~]*$/;
/** What may be one character of UTF-8, or else one byte that needs an escape. */
const SPECIAL = /[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}|[\xf0-\xf4][\x80-\xbf]{3}|[^ !#-[\]-~]/g;
const PRINTABLE = /[\p{L}\p{M}\p{N}\p{P}\p{S}]/u;
const NAMED: Record<string, string | undefined> = {
  '"': '\\"',
  "\\": "\\\\",
  "\x07": "\\a",
  "\b": "\\b",
  "\t": "\\t",
  "\n": "\\n",
  "\v": "\\v",
  "\f": "\\f",
  "\r": "\\r",
};

/** As `strconv.Quote`. */
export function goQuote(bytes: string): string {
  return `"${PLAIN.test(bytes) ? bytes : bytes.replace(SPECIAL, escape)}"`;
}

function escape(bytes: string): string {
  const encoded = bytes.length > 1 && Buffer.from(bytes, "latin1");
  if (!encoded || !isUtf8(encoded)) return NAMED[bytes] ?? bytes.replace(/[^]/g, (byte) => `\\x${hexOf(byte)}`);
  const character = encoded.toString();
  if (PRINTABLE.test(character)) return character;
  const code = (character.codePointAt(0) as number).toString(16);
  return code.length > 4 ? `\\U${code.padStart(8, "0")}` : `\\u${code.padStart(4, "0")}`;
}

const WELL_ENCODED_PATH = /^[\w.~!$&'()*+,;=:@[\]%/-]*(?:\?|$)/;

/** As `URL.RequestURI`: a path that holds a byte which should have been encoded is encoded anew. */
export function goTarget(target: string): string {
  if (WELL_ENCODED_PATH.test(target)) return target;
  return target.replace(/^[^?]*/, (path) =>
    path
      .replace(/%([\da-f]{2})/gi, (_escape, hex: string) => String.fromCharCode(parseInt(hex, 16)))
      .replace(/[^\w.~$&+,/:;=@-]/g, (byte) => `%${hexOf(byte).toUpperCase()}`),
  );
}
