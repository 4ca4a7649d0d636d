// A full collection that finds no request under way frees the shapes of a request's objects, and V8 then discards all the
// code that was compiled for them. One object of each shape is kept for good, so a quiet worker stays warm.
import type { HeadLimits } from "../../../protocols/http/field-section.js";
import { FrameOutput } from "../../../protocols/streams/frame-output.js";
import { newRequestSection } from "../../../protocols/streams/heads.js";

const kept = new Map<string, object>();

function partsOf(object: object): Iterable<unknown> {
  if (object instanceof Map || object instanceof Set) return object.values();
  return ArrayBuffer.isView(object) ? [] : Object.values<unknown>(object as Record<string, unknown>);
}

/** Of all that can be reached from the roots. */
export function keepShapes(...roots: object[]): void {
  const reached = new Set<object>(roots);
  for (const object of reached) {
    for (const part of partsOf(object)) if (typeof part === "object" && part !== null) reached.add(part);
    if (Array.isArray(object) || ArrayBuffer.isView(object)) continue;
    kept.set(`${object.constructor?.name} ${Object.keys(object).join()}`, object);
  }
}

/** These last for less than a turn, so no sample finds them. */
export function keepPassingShapes(limits: HeadLimits): void {
  const output = new FrameOutput({ onDue() {} });
  output.append(Buffer.alloc(1), 0, 1);
  keepShapes(output, newRequestSection(limits));
}
