import { type DecodedField, LINE_OVERHEAD, Role } from "./decoded-field.js";
import { Fields, forEachField } from "./fields.js";
import { Field } from "./known-fields.js";
import type { ParseFailure } from "./message.js";

export interface HeadLimits {
  requestHead: number;
  requestFields: number;
}

const LONGEST_NAME_SHOWN = 64;
const SHOWABLE_NAME = /^[!#$%&'*+.^_`|~0-9a-z-]+$/;
const COOKIE_SEPARATOR = "; ";

/**
 * A head or trailers of a multiplexed protocol, gathered a field at a time. It is measured as HTTP/1.1 would write it,
 * and keeps nothing past its limits.
 */
export class FieldSection {
  /** The first that was met. */
  failure: ParseFailure | null = null;
  /** The name of the field that caused it, if that can be shown. */
  failedField = "";
  /** The pseudo-fields that it has. */
  pseudo: Role = Role.Plain;
  /** One of them came after another kind of field. */
  hasLatePseudo = false;
  method = "";
  path = "";
  status = "";
  /** `:protocol`, or SPDY's `:version`. */
  protocol = "";
  /** From `:authority` or `host`. */
  authority: string | null = null;
  private lines = "";
  private marks: number[] = [];
  private present = Field.None;
  private cookies: string[] | null = null;
  private hasOthers = false;

  /** What is left of its limits. */
  constructor(
    private room: number,
    private fieldsLeft: number,
  ) {}

  add(field: DecodedField): void {
    const { role } = field.name;
    // A refusal of a HEAD request has no body, so the method is always wanted.
    if (role === Role.Method) this.method ||= field.text;
    if (this.failure !== null) return;
    if (!field.isValid) return this.fail(role === Role.Path && field.text !== "" ? "bad_target" : "bad_field", field);
    if (role & Role.Pseudo) return this.addPseudo(field);
    this.hasOthers = true;
    if (role === Role.Host) return this.addAuthority(field.text);
    if (role === Role.Cookie) return this.addCookie(field.text);
    if (this.take(field.text.length, 1)) this.addLine(field.name.known, field.text);
  }

  /** Leaves out the plain fields of that name, and adds this one. */
  replace(field: DecodedField): void {
    const { lines, marks } = this;
    [this.lines, this.marks] = ["", []];
    let [start, mark] = [0, 0];
    forEachField(lines, (name, _value, line) => {
      const known = marks[mark + 1] === start ? marks[(mark += 3) - 3] : Field.None;
      if (name !== field.name.text) this.addLine(known, line);
      start += line.length;
    });
    this.add(field);
  }

  /** Call it once, and only if there is no failure. */
  toFields(): Fields {
    if (this.authority !== null) this.addLine(Field.Host, `host: ${this.authority}\r\n`);
    if (this.cookies !== null) this.addLine(Field.Cookie, `cookie: ${this.cookies.join(COOKIE_SEPARATOR)}\r\n`);
    return new Fields(this.lines, 0, this.lines.length, this.marks, this.present);
  }

  fail(failure: ParseFailure, field?: DecodedField): void {
    if (this.failure !== null) return;
    this.failure = failure;
    const name = field?.name.text.slice(0, LONGEST_NAME_SHOWN) ?? "";
    if (SHOWABLE_NAME.test(name)) this.failedField = name;
  }

  /** Returns whether the section is still within its limits. */
  take(length: number, fields: number): boolean {
    if ((this.room -= length) < 0) this.fail("head_too_large");
    else if ((this.fieldsLeft -= fields) < 0) this.fail("too_many_fields");
    return this.failure === null;
  }

  private addLine(known: Field, line: string): void {
    const start = this.lines.length;
    this.lines += line;
    if (known === Field.None) return;
    this.present |= known;
    this.marks.push(known, start, start + line.length);
  }

  private addPseudo({ name: { role }, text }: DecodedField): void {
    if (this.pseudo & role) return this.fail("bad_field");
    this.pseudo |= role;
    this.hasLatePseudo ||= this.hasOthers;
    if (role === Role.Authority) return this.addAuthority(text);
    if (role === Role.Path) this.path = text;
    else if (role === Role.Status) this.status = text;
    else if (role === Role.Protocol || role === Role.Version) this.protocol = text;
    if (role === Role.Path && text.length > this.room) this.fail("target_too_long");
    else if (role === Role.Path || role === Role.Method) this.take(text.length, 0);
  }

  private addAuthority(authority: string): void {
    // Each counts, since comparing it is work.
    if (!this.take("host".length + authority.length + LINE_OVERHEAD, Number(this.authority === null))) return;
    if (this.authority === null) this.authority = authority;
    else if (this.authority.toLowerCase() !== authority.toLowerCase()) this.fail("bad_host");
  }

  private addCookie(piece: string): void {
    const isFirst = this.cookies === null;
    const overhead = isFirst ? "cookie".length + LINE_OVERHEAD : COOKIE_SEPARATOR.length;
    if (this.take(piece.length + overhead, Number(isFirst))) (this.cookies ??= []).push(piece);
  }
}
