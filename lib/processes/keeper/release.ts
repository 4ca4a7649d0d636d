import { realpathSync } from "node:fs";
import { dirname, relative, resolve } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";
import { CHILD_PRELUDE } from "../ipc/children.js";

/** Where one release has the files that start a master. */
export interface Release {
  entry: URL;
  prelude: URL;
}

/**
 * Finds releases by way of the program's path as it was typed, so that one behind a link such as `current` is found
 * when the link has moved.
 */
export class Releases {
  readonly first: Release;
  private readonly folder: string;

  constructor(
    private readonly program: string,
    entry: URL,
  ) {
    this.first = { entry, prelude: CHILD_PRELUDE };
    this.folder = this.programFolder();
  }

  /** Throws if the program has gone. */
  onDisk(): Release {
    const folder = this.programFolder();
    const moved = (file: URL): URL => pathToFileURL(resolve(folder, relative(this.folder, fileURLToPath(file))));
    return { entry: moved(this.first.entry), prelude: moved(this.first.prelude) };
  }

  private programFolder(): string {
    return dirname(realpathSync(this.program));
  }
}
