import type { SegmentSettings } from "../config/router-settings.js";

/** Whether a message that names this isolation segment, or none, is meant for this router. */
export function servesSegment({ mode, names }: SegmentSettings, segment: string | undefined): boolean {
  if (mode === "all") return true;
  return segment === undefined ? mode === "shared-and-segments" : names.includes(segment);
}
