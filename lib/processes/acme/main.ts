// The entry of the ACME process. It writes no file and no log: all that it learns goes to its master.
import { within } from "../../base/waiting.js";
import { Client } from "../../certificates/acme/client.js";
import { AcmeError, type AcmeFailure, failureOf } from "../../certificates/acme/error.js";
import type { Authority } from "../../certificates/acme/job.js";
import { Issuance } from "../../certificates/acme/order.js";
import { fetchRenewalInfo } from "../../certificates/acme/renewal-info.js";
import { VERSION } from "../../version.js";
import {
  ACME_EXIT_MS,
  ACME_PROTOCOL,
  type AcmeResult,
  type AcmeTask,
  type FromAcme,
  type HostCall,
  type ToAcme,
} from "../ipc/acme-messages.js";

const clients = new Map<string, Client>();
const jobs = new Map<number, Job>();

function send(message: FromAcme): void {
  if (process.connected) process.send?.(message, undefined, {}, () => {});
}

function clientFor(authority: Authority): Client {
  const key = `${authority.directory} ${authority.ca}`;
  const client = clients.get(key) ?? new Client(authority);
  clients.set(key, client);
  return client;
}

class Job {
  readonly ended: Promise<void>;
  onReply: (failure: AcmeFailure | null) => void = () => {};
  private readonly controller = new AbortController();

  constructor(
    private readonly id: number,
    task: AcmeTask,
  ) {
    this.ended = this.run(task)
      .then(
        (result) => send({ type: "done", id, result }),
        (error: unknown) => send({ type: "failed", id, failure: failureOf(error) }),
      )
      .finally(() => jobs.delete(id));
  }

  cancel(): void {
    this.controller.abort();
    this.onReply(failureOf(this.controller.signal.reason));
  }

  private async run(task: AcmeTask): Promise<AcmeResult> {
    const { signal } = this.controller;
    if (task.type === "renewal-info") return fetchRenewalInfo(clientFor(task.authority), task.chain, signal);
    return new Issuance(
      clientFor(task.job.authority),
      task.job,
      {
        offer: (challenge) => this.call({ type: "offer", challenge }),
        withdraw: () => send({ type: "withdraw", id: this.id }),
        onAccount: (account) => this.call({ type: "account", account }),
        onProgress: (progress) => this.call({ type: "progress", progress }),
        warn: (message) => send({ type: "warning", message }),
      },
      signal,
    ).run();
  }

  private call(call: HostCall): Promise<void> {
    return new Promise((resolve, reject) => {
      this.controller.signal.throwIfAborted();
      this.onReply = (failure) => (failure ? reject(AcmeError.from(failure)) : resolve());
      send({ type: "call", id: this.id, call });
    });
  }
}

async function leave(): Promise<void> {
  for (const job of jobs.values()) job.cancel();
  await within(ACME_EXIT_MS, Promise.all([...jobs.values()].map((job) => job.ended)));
  process.exit(0);
}

// Each DNS hook that is running listens for the exit.
process.setMaxListeners(0);
process.on("message", (message: ToAcme) => {
  if (message.type === "start") jobs.set(message.id, new Job(message.id, message.task));
  else if (message.type === "cancel") jobs.get(message.id)?.cancel();
  else jobs.get(message.id)?.onReply(message.failure);
});
process.on("disconnect", () => void leave());
send({ type: "hello", protocol: ACME_PROTOCOL, version: VERSION });
