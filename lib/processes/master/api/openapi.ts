import * as z from "zod";
import { VERSION } from "../../../version.js";
import { JSON_LINES } from "../../ipc/control-messages.js";
import { routeUri } from "./fields.js";
import type { Operation } from "./operation.js";
import { MAX_BODY } from "./request.js";

const ERRORS = {
  400: "Bad input, which changed nothing. The message begins with the key.",
  401: "The token is missing or wrong.",
  404: "There is no such route.",
  409: "The router could not do it, and says why.",
  412: "The route has changed since its `ETag` was read.",
  413: `The body is over ${MAX_BODY} bytes.`,
  503: "The router was upgraded during the call. Repeat it.",
};
const ERROR = z.object({ error: z.string().describe("The cause, and on a second line what to do.") });
/** In prose, since a parameter's schema would call every made-up value valid, and only the last `ETag` is. */
const IF_MATCH = "With the route's `ETag` in an `If-Match` header, it changes nothing if the route has changed since.";

function jsonSchema(schema: z.ZodType): object {
  return { ...z.toJSONSchema(schema, { io: "input" }), $schema: undefined };
}

function json(schema: object): object {
  return { "application/json": { schema } };
}

function describe({ id, method, path, summary, body, result, isChange }: Operation): object {
  const hasUri = path.includes("{uri}");
  const isGuarded = hasUri && isChange;
  const applies: Record<string, boolean> = { 400: hasUri || !!body, 404: hasUri, 412: isGuarded, 413: !!body };
  const errors = Object.keys(ERRORS).filter((status) => applies[status] ?? true);
  const content = json(jsonSchema(result));
  const headers = { ETag: { description: "For `If-Match`.", schema: { type: "string" } } };
  const hasEtag = path.endsWith("{uri}") && method !== "DELETE";
  return {
    operationId: id,
    summary,
    description: isGuarded ? IF_MATCH : undefined,
    parameters: hasUri ? [{ name: "uri", in: "path", required: true, schema: jsonSchema(routeUri) }] : [],
    requestBody: body && {
      required: method === "PUT" || !body.safeParse({}).success,
      content: json(jsonSchema(body)),
    },
    responses: {
      200: { description: "Done.", content, ...(hasEtag && { headers }) },
      ...Object.fromEntries(errors.map((status) => [status, { $ref: `#/components/responses/${status}` }])),
    },
  };
}

export function openApiDocument(operations: Operation[]): object {
  const paths: Record<string, Record<string, object>> = {};
  for (const operation of operations) {
    (paths[operation.path] ??= {})[operation.method.toLowerCase()] = describe(operation);
  }
  const content = json(jsonSchema(ERROR));
  return {
    openapi: "3.1.0",
    info: {
      title: "router2g",
      version: VERSION,
      description:
        `With \`Accept: ${JSON_LINES}\`, an answer is lines of JSON: any number with \`progress\`, ` +
        "and then one with `result` or `error`.",
    },
    security: [{ token: [] }],
    paths,
    components: {
      securitySchemes: { token: { type: "http", scheme: "bearer" } },
      responses: Object.fromEntries(
        Object.entries(ERRORS).map(([status, description]) => [status, { description, content }]),
      ),
    },
  };
}
