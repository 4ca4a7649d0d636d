import { type FSWatcher, readFileSync, watch } from "node:fs";
import { dirname, join } from "node:path";
import { IDLE_PERIOD_MS, repeat } from "../base/repeat.js";
import { Kind, stampOf } from "./file-scan.js";

const PATHS_A_POLL = 32;
/** Other programs of the same user need inotify's watches too. */
const SHARE_OF_WATCHES = 0.25;
const USUAL_WATCH_LIMIT = 8192;

/**
 * Says when a path may no longer have its stamp. It polls a few paths each second, which works through any link and on
 * any file system. Where a round would take longer than that, it also has the kernel watch their folders.
 */
export class FileWatcher {
  private stamps: ReadonlyMap<string, string> = new Map();
  private round = this.stamps.entries();
  private readonly folders = new Map<string, FSWatcher>();
  private stopPolling: (() => void) | null = null;

  constructor(private readonly onChange: () => void) {}

  follow(stamps: ReadonlyMap<string, string>): void {
    // The round goes on from where it is, so that frequent changes cannot keep it from the last paths.
    this.stamps = stamps;
    if (stamps.size > 0)
      this.stopPolling ??= repeat(
        () => IDLE_PERIOD_MS,
        () => this.poll(),
      );
    const wanted = new Set<string>();
    if (stamps.size > PATHS_A_POLL) {
      const most = watchLimit() * SHARE_OF_WATCHES;
      for (const [path, stamp] of stamps) {
        if (wanted.size < most) wanted.add(stamp.startsWith(Kind.Folder) ? path : dirname(path));
      }
    }
    for (const folder of this.folders.keys()) if (!wanted.has(folder)) this.unwatch(folder);
    for (const folder of wanted) if (!this.folders.has(folder)) this.watch(folder);
  }

  stop(): void {
    this.follow(new Map());
    this.stopPolling?.();
    this.stopPolling = null;
  }

  private poll(): void {
    for (let left = Math.min(PATHS_A_POLL, this.stamps.size); left > 0; left--) {
      const entry = this.round.next().value ?? (this.round = this.stamps.entries()).next().value;
      if (entry && this.hasChanged(entry[0])) return this.onChange();
    }
  }

  private hasChanged(path: string): boolean {
    return this.stamps.has(path) && this.stamps.get(path) !== stampOf(path);
  }

  private watch(folder: string): void {
    const onEvent = (event: string, name: string | null): void => {
      const path = join(folder, name ?? "");
      // A folder that was replaced needs a new watch.
      if (event === "rename") this.unwatch(path);
      // Kubernetes swaps a link called `..data`.
      if (!name || name.startsWith("..") || this.hasChanged(path) || this.hasChanged(folder)) this.onChange();
    };
    try {
      this.folders.set(
        folder,
        watch(folder, { persistent: false }, onEvent).on("error", () => this.unwatch(folder)),
      );
    } catch {
      // Polling finds its changes, later.
    }
  }

  private unwatch(folder: string): void {
    this.folders.get(folder)?.close();
    this.folders.delete(folder);
  }
}

function watchLimit(): number {
  try {
    return Number(readFileSync("/proc/sys/fs/inotify/max_user_watches", "utf8"));
  } catch {
    return process.platform === "linux" ? USUAL_WATCH_LIMIT : 256;
  }
}
