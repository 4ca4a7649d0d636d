import * as z from "zod";
import { ACTION_CALLS } from "./action-calls.js";
import { COMMAND_CALLS } from "./command-calls.js";
import { openApiDocument } from "./openapi.js";
import type { Operation } from "./operation.js";
import { ROUTE_CALLS } from "./route-calls.js";

let document: string | undefined;

const DOCUMENTED: Operation[] = [
  ...ROUTE_CALLS,
  ...ACTION_CALLS,
  {
    id: "describe",
    method: "GET",
    path: "/v1/openapi.json",
    summary: "This document",
    result: z.looseObject({ openapi: z.string() }),
    isChange: false,
    run: () => ({ json: (document ??= JSON.stringify(openApiDocument(DOCUMENTED))) }),
  },
];

/** The calls under `/v1/commands` are for `--api` alone, and change with the control socket's. */
export const OPERATIONS = [...DOCUMENTED, ...COMMAND_CALLS];
