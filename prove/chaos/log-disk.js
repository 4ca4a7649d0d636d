import { spawnSync } from "node:child_process";
import { readFileSync, rmSync, statfsSync, statSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { temporaryDirectory } from "../../testkit/files.js";

const MOUNT_AND_RUN = 'mount -t tmpfs -o "size=$1" tmpfs "$2" && shift 2 && exec "$@"';

/** The access log, on a tmpfs that only the router's own mount namespace has. */
class PrivateDisk {
  method = "a tmpfs in the router's own mount namespace";
  #mountPoint = temporaryDirectory();
  file = join(this.#mountPoint, "access.log");
  #inside;

  /** @param {number} bytes */
  constructor(bytes) {
    this.wrapper = [
      "unshare",
      "--map-root-user",
      "--mount",
      "sh",
      "-c",
      MOUNT_AND_RUN,
      "sh",
      `${bytes}`,
      this.#mountPoint,
    ];
  }

  /** @param {{pid: number}} daemon */
  attach({ pid }) {
    this.#inside = `/proc/${pid}/root${this.#mountPoint}`;
    if (statSync(this.#inside).dev === statSync(this.#mountPoint).dev) throw new Error("the log's disk is not private");
  }

  get readable() {
    return join(this.#inside, "access.log");
  }

  fill() {
    const { blocks, bsize } = statfsSync(this.#inside);
    try {
      writeFileSync(join(this.#inside, "ballast"), Buffer.alloc(blocks * bsize));
    } catch (error) {
      if (error.code !== "ENOSPC") throw error;
    }
  }

  free() {
    rmSync(join(this.#inside, "ballast"));
  }
}

/** Where no namespace is allowed, the log's name is a link, which is turned to `/dev/full` and back. */
class LinkedLog {
  method = "a link that is turned to /dev/full";
  wrapper = [];
  #directory = temporaryDirectory();
  file = join(this.#directory, "access.log");
  readable = join(this.#directory, "lines");
  #daemon;

  constructor() {
    symlinkSync(this.readable, this.file);
  }

  /** @param {import("../load/platform.js").Platform["daemon"]} daemon */
  attach(daemon) {
    this.#daemon = daemon;
  }

  fill() {
    return this.#turnTo("/dev/full");
  }

  free() {
    return this.#turnTo(this.readable);
  }

  /** @param {string} target */
  async #turnTo(target) {
    rmSync(this.file);
    symlinkSync(target, this.file);
    await this.#daemon.control.call("reload", {});
  }
}

/** @typedef {PrivateDisk | LinkedLog} LogDisk */

/** @type {(bytes: number) => LogDisk} */
export function makeLogDisk(bytes) {
  const disk = new PrivateDisk(bytes);
  const [command, ...args] = disk.wrapper;
  return spawnSync(command, [...args, "true"]).status === 0 ? disk : new LinkedLog();
}

/**
 * @param {LogDisk} disk
 * @returns {{entries: Map<number, object>, torn: string[]}} the lines by their visit's id, and those that are not JSON
 */
export function readLog(disk) {
  const entries = new Map();
  const torn = [];
  for (const line of readFileSync(disk.readable, "utf8").split("\n").filter(Boolean)) {
    try {
      const entry = JSON.parse(line);
      entries.set(parseInt(entry.target?.slice(1)), entry);
    } catch {
      torn.push(line);
    }
  }
  return { entries, torn };
}
