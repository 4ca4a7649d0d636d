import type { FieldLines } from "../http/fields.js";
import type { FrameOutput } from "../streams/frame-output.js";
import { Flag, FLAGS_AT, Frame, HEAD_LENGTH, MAX_PAYLOAD, type Setting, writeHead } from "./frames.js";
import { type HpackEncoder, longestBlock } from "./hpack-encoder.js";

export const SETTING_LENGTH = 6;

/** For a frame whose payload is numbers of four bytes, and then text. */
export function writeControl(
  output: FrameOutput,
  type: Frame,
  flags: Flag,
  id: number,
  numbers: number[],
  text = "",
): void {
  const length = numbers.length * 4 + text.length;
  const bytes = output.reserve(HEAD_LENGTH + length);
  let at = writeHead(bytes, output.at, length, type, flags, id);
  for (const number of numbers) at = bytes.writeUInt32BE(number, at);
  output.commit(text === "" ? at : at + bytes.latin1Write(text, at, text.length));
}

export function writeSettings(output: FrameOutput, settings: [Setting, number][]): void {
  const bytes = output.reserve(HEAD_LENGTH + settings.length * SETTING_LENGTH);
  let at = writeHead(bytes, output.at, settings.length * SETTING_LENGTH, Frame.Settings, Flag.None, 0);
  for (const [setting, value] of settings) at = bytes.writeUInt32BE(value, bytes.writeUInt16BE(setting, at));
  output.commit(at);
}

export function writeDataHead(output: FrameOutput, id: number, length: number, flags: Flag): void {
  const bytes = output.reserve(HEAD_LENGTH);
  output.markEndable(id, output.at + FLAGS_AT);
  output.commit(writeHead(bytes, output.at, length, Frame.Data, flags, id));
}

/** HEADERS, and as many CONTINUATION frames as the block needs. */
export function writeFields(
  output: FrameOutput,
  encoder: HpackEncoder,
  id: number,
  lines: FieldLines,
  flags: Flag,
): void {
  const bytes = output.reserve(HEAD_LENGTH + longestBlock(lines.length));
  const start = output.at + HEAD_LENGTH;
  const end = encoder.encode(lines, bytes, start);
  const firstEnd = Math.min(end, start + MAX_PAYLOAD);
  const rest = firstEnd === end ? null : Buffer.copyBytesFrom(bytes, firstEnd, end - firstEnd);
  writeHead(bytes, output.at, firstEnd - start, Frame.Headers, rest === null ? flags | Flag.EndHeaders : flags, id);
  output.markEndable(id, output.at + FLAGS_AT);
  output.commit(firstEnd);
  for (let at = 0; rest !== null && at < rest.length; at += MAX_PAYLOAD) {
    const length = Math.min(rest.length - at, MAX_PAYLOAD);
    const last = at + length === rest.length ? Flag.EndHeaders : Flag.None;
    const target = output.reserve(HEAD_LENGTH + length);
    const payloadAt = writeHead(target, output.at, length, Frame.Continuation, last, id);
    output.commit(payloadAt + rest.copy(target, payloadAt, at, at + length));
  }
}
