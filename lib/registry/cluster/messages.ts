// What agents and `config cluster` say on the bus. A request holds names and numbers, and never anything to run.
import * as z from "zod";

export const SUBJECT = "router2g.cluster";
/** Raised whenever a message changes its meaning. A message with another number is dropped. */
export const CLUSTER_PROTOCOL = 1;

export const MAX_NODES = 10_000;
export const MAX_TEXT = 1000;

const id = z.string().max(64);
const text = z.string().max(MAX_TEXT);
const revision = z.number().int().min(0).max(1e12);
export const nodeName = z.string().regex(/^[\x21-\x7e]{1,255}$/);
const stack = z.enum(["legacy", "router2g"]);

/** `id` decides between two settings of one revision, which the halves of a split bus can make. */
export const settingSchema = z.object({ revision, stack, id });

/** A node's override of the cluster's setting. It holds until the setting's revision passes `revision`. */
export const exceptionSchema = z.object({ revision, stack, cause: text.optional() });

/** Each node that has been heard of, with the day since 1970 on which it last was. */
export const knownSchema = z.array(z.tuple([nodeName, z.number().int()])).max(MAX_NODES);

/** How a switch ended. `gap_ms` is the longest that the port gave no healthy answer; null if it was not touched. */
const outcomeSchema = z.object({
  id,
  cause: text.optional(),
  warning: text.optional(),
  gap_ms: z.number().nullable(),
});

export const reportSchema = z.object({
  protocol: z.literal(CLUSTER_PROTOCOL),
  node: nodeName,
  /** New at each start of the agent. */
  instance: id,
  running: z.enum(["legacy", "router2g", "none"]),
  /** Null unless the request asked for a probe. */
  healthy: z.boolean().nullable(),
  setting: settingSchema,
  exception: exceptionSchema.nullable(),
  known: knownSchema,
  /** The switch that is under way. */
  activity: z.object({ id, step: text }).nullable(),
  outcome: outcomeSchema.nullable(),
  /** Why the request was not carried out. */
  refusal: text.optional(),
});

/** Who changes the cluster. `name` is for whoever is refused meanwhile. */
const holderSchema = z.object({ id, name: text });

const envelope = { protocol: z.literal(CLUSTER_PROTOCOL), to: nodeName.optional() };

/** Each is answered by a report: from the node `to`, or from all. */
export const requestSchema = z.discriminatedUnion("op", [
  z.object({ ...envelope, op: z.literal("report"), probe: z.boolean().optional(), from: nodeName.optional() }),
  z.object({ ...envelope, op: z.literal("lock"), holder: holderSchema }),
  z.object({ ...envelope, op: z.literal("unlock"), holder: holderSchema }),
  z.object({ ...envelope, op: z.literal("switch"), holder: holderSchema, id, stack, setting: settingSchema }),
  z.object({ ...envelope, op: z.literal("store"), holder: holderSchema, setting: settingSchema, known: knownSchema }),
]);

export type Stack = z.infer<typeof stack>;
export type ClusterSetting = z.infer<typeof settingSchema>;
export type NodeOverride = z.infer<typeof exceptionSchema>;
export type KnownNodes = z.infer<typeof knownSchema>;
export type SwitchOutcome = z.infer<typeof outcomeSchema>;
export type NodeReport = z.infer<typeof reportSchema>;
export type LockHolder = z.infer<typeof holderSchema>;
export type AgentRequest = z.infer<typeof requestSchema>;
export type AgentRequestBody = {
  [O in AgentRequest["op"]]: Omit<Extract<AgentRequest, { op: O }>, "protocol">;
}[AgentRequest["op"]];

/** Null for anything but JSON of that shape. */
export function decode<T>(schema: z.ZodType<T>, json: string): T | null {
  try {
    return schema.parse(JSON.parse(json));
  } catch {
    return null;
  }
}

export function describeStack(running: NodeReport["running"]): string {
  return { legacy: "the legacy stack", router2g: "router2g", none: "nothing" }[running];
}
