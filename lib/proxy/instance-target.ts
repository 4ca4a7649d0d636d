// Requests that name the instance that they are for.
import type { Fields } from "../protocols/http/fields.js";
import { Field } from "../protocols/http/known-fields.js";
import type { Endpoint } from "../routing/backend.js";
import type { Route } from "../routing/route.js";
import { Refusal } from "./failures.js";

const GUID_AND_INDEX = /^([\da-f]{8}-(?:[\da-f]{4}-){3}[\da-f]{12})(?::(\d{1,20}))?$/;

export interface InstanceTarget {
  fits: (endpoint: Endpoint) => boolean;
  /** A process may be named without one. */
  index: string | undefined;
  /** The refusal for a route that has no such instance. */
  absent: Refusal;
}

export const indexOf = ({ spec }: Endpoint): string | undefined => spec.instanceIndex;

export function isOnRoute({ index, fits }: InstanceTarget, route: Route): boolean {
  return index === undefined ? route.endpoints.some(fits) : route.find(indexOf, index, fits) !== null;
}

export function instanceTarget(fields: Fields): InstanceTarget | Refusal | null {
  if (!fields.has(Field.AppInstance | Field.ProcessInstance)) return null;
  const ofApp = fields.get(Field.AppInstance);
  const text = ofApp || fields.get(Field.ProcessInstance);
  if (!text) return null;
  const [, guid, index] = (GUID_AND_INDEX.exec(text) ?? []) as (string | undefined)[];
  if (guid === undefined || (ofApp && index === undefined)) {
    return new Refusal(ofApp ? "bad_app_instance" : "bad_process_instance");
  }
  const instance = index === undefined ? "instance" : `instance ('${index}')`;
  return {
    index,
    fits: ({ spec }) =>
      (ofApp || spec.processId === true ? spec.app : spec.processId) === guid &&
      (index ?? spec.instanceIndex) === spec.instanceIndex,
    absent: new Refusal("unknown_instance", `${instance} with ${ofApp ? "guid" : "process guid"} ('${guid}')`),
  };
}
