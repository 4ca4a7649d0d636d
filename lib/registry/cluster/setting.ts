// The rules by which nodes come to agree. No I/O.
import { type NodeOverride, type KnownNodes, MAX_NODES, type ClusterSetting, type Stack } from "./messages.js";

/** What a node keeps on disk. */
export interface NodeState {
  setting: ClusterSetting;
  exception: NodeOverride | null;
  known: KnownNodes;
}

const FIRST_SETTING: ClusterSetting = { revision: 0, stack: "legacy", id: "" };
export const FIRST_STATE: NodeState = { setting: FIRST_SETTING, exception: null, known: [] };

const FORGET_AFTER_DAYS = 30;

export function today(): number {
  return Math.floor(Date.now() / 86_400_000);
}

export function newest(settings: ClusterSetting[]): ClusterSetting {
  const isNewer = (a: ClusterSetting, b: ClusterSetting): boolean =>
    a.revision === b.revision ? a.id > b.id : a.revision > b.revision;
  return settings.reduce((best, one) => (isNewer(one, best) ? one : best), FIRST_SETTING);
}

/** Sorted by name, and without those that nobody has heard for a month. */
export function mergeKnown(lists: KnownNodes[], day = today()): KnownNodes {
  const days = new Map<string, number>();
  for (const [name, heard] of lists.flat()) days.set(name, Math.max(days.get(name) ?? 0, Math.min(heard, day)));
  return [...days]
    .filter(([, heard]) => day - heard <= FORGET_AFTER_DAYS)
    .slice(0, MAX_NODES)
    .sort(([a], [b]) => (a < b ? -1 : 1));
}

export function wantedStack({ setting, exception }: Pick<NodeState, "setting" | "exception">): Stack {
  return (exception ?? setting).stack;
}

/** Merges other nodes' state into this one. An override is dropped only by a later revision of the setting. */
export function learn(state: NodeState, others: Partial<NodeState>[], day = today()): NodeState {
  const setting = newest([state.setting, ...others.flatMap((other) => other.setting ?? [])]);
  const { exception } = state;
  return {
    setting,
    exception: exception && exception.revision >= setting.revision ? exception : null,
    known: mergeKnown([state.known, ...others.map((other) => other.known ?? [])], day),
  };
}

/** Makes `stack` the one that the node is to run, so that nothing tries to move it until it is told anew. */
export function settleOn(state: NodeState, stack: Stack, cause?: string): NodeState {
  const { setting } = state;
  return { ...state, exception: stack === setting.stack ? null : { revision: setting.revision, stack, cause } };
}
