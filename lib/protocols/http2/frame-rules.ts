// What a frame's head alone can show to be wrong (RFC 9113 §6).
import { ConnectionError, ErrorCode, windowTooLarge } from "../streams/errors.js";
import { MAX_31_BITS } from "../streams/stream.js";
import { SETTING_LENGTH } from "./frame-writer.js";
import { Flag, Frame, MAX_PAYLOAD, Setting } from "./frames.js";

const LONGEST_FRAME = 2 ** 24 - 1;
export const PRIORITY_LENGTH = 5;

function hasRightLength(type: Frame, flags: number, length: number): boolean {
  const padLength = flags & Flag.Padded ? 1 : 0;
  switch (type) {
    case Frame.Data:
      return length >= padLength;
    case Frame.Headers:
      return length >= padLength + (flags & Flag.Priority ? PRIORITY_LENGTH : 0);
    case Frame.Priority:
      return length === PRIORITY_LENGTH;
    case Frame.Reset:
    case Frame.WindowUpdate:
      return length === 4;
    case Frame.Settings:
      return flags & Flag.Ack ? length === 0 : length % SETTING_LENGTH === 0;
    case Frame.Ping:
      return length === 8;
    case Frame.GoAway:
      return length >= 8;
    default:
      return true;
  }
}

function hasRightStream(type: Frame, id: number): boolean {
  if (type === Frame.WindowUpdate || type > Frame.Continuation) return true;
  return (id === 0) === (type === Frame.Settings || type === Frame.Ping || type === Frame.GoAway);
}

export function checkFrameHead(type: Frame, flags: number, id: number, length: number): void {
  if (length > MAX_PAYLOAD || !hasRightLength(type, flags, length)) {
    throw new ConnectionError("a frame has the wrong length", ErrorCode.FRAME_SIZE_ERROR);
  }
  if (!hasRightStream(type, id)) throw new ConnectionError("a frame is on the wrong stream");
  if (type === Frame.PushPromise) throw new ConnectionError("a push that was not allowed");
}

export function checkSetting(setting: Setting, value: number): void {
  const isSwitch = setting === Setting.EnablePush || setting === Setting.ExtendedConnect;
  const isFrameSize = setting === Setting.MaxFrameSize;
  if ((isSwitch && value > 1) || (isFrameSize && (value < MAX_PAYLOAD || value > LONGEST_FRAME))) {
    throw new ConnectionError("a setting is out of range");
  }
  if (setting === Setting.InitialWindow && value > MAX_31_BITS) throw windowTooLarge();
}
