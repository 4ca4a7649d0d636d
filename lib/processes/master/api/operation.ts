import type * as z from "zod";
import type { ControlCalls, ControlCommand } from "../../ipc/control-messages.js";
import type { CommandContext } from "../commands/command.js";

export interface Call {
  /** The route's key, if the path has one. */
  uri: string;
  /** Parsed JSON that is not checked yet. Undefined if there is none. */
  body: unknown;
  ifMatch: string | undefined;
  context: CommandContext;
  /** Logs who changed the route. Call it as soon as the change is made, since the caller may not wait for the rest. */
  logChange: (route?: string) => void;
  /** For a command that makes its change midway, and may outlast this master: logs who began it, too. */
  logLongChange: <T>(change: () => Promise<T>, route?: string) => Promise<T>;
  /** Runs an entry of the table of commands, and gives the JSON of its result. */
  answer: <C extends ControlCommand>(command: C, request: ControlCalls[C]["request"]) => Promise<Outcome["json"]>;
}

export interface Outcome {
  json: string | AsyncIterable<string>;
  etag?: string;
}

/** One method on one path. The server and the OpenAPI document are both made from these. */
export interface Operation {
  id: string;
  method: "GET" | "PUT" | "DELETE" | "POST";
  /** `{uri}` stands for one percent-encoded segment. */
  path: string;
  summary: string;
  body?: z.ZodType;
  result: z.ZodType;
  /** It takes `If-Match` if its path has a route. */
  isChange: boolean;
  run(call: Call): Outcome | Promise<Outcome>;
}
