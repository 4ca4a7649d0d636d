import type { BackendLoads } from "../ipc/worker-messages.js";
import type { Backend } from "../routing/backend.js";

/** Tells which backends' loads have changed since they were last told of. */
export class LoadReports {
  /** A backend is added when it is picked, and stays until it has been reported idle. */
  readonly backends = new Set<Backend>();
  private readonly reported = new Map<Backend, number>();

  changes(): BackendLoads {
    const loads: BackendLoads = [];
    for (const backend of this.backends) {
      const { waiting } = backend;
      if (waiting !== (this.reported.get(backend) ?? 0)) loads.push([backend.address, waiting]);
      if (waiting > 0) {
        this.reported.set(backend, waiting);
      } else {
        this.reported.delete(backend);
        this.backends.delete(backend);
      }
    }
    return loads;
  }
}
