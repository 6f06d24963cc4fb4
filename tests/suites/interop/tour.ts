// Uses every tool, prompt and resource of server-everything, and records the answers as they arrived.

import assert from "node:assert/strict";
import type { StandardSchemaV1 } from "@modelcontextprotocol/client";
import type { Agent } from "../support/agent.ts";

type Json = Record<string, unknown>;

const TOOL_ARGUMENTS: Record<string, Json> = {
  echo: { message: "Grüße \u2028 🌍" },
  "get-annotated-message": { messageType: "error", includeImage: true },
  "get-resource-links": { count: 2 },
  "get-resource-reference": { resourceType: "Blob", resourceId: 7 },
  "get-structured-content": { location: "Chicago" },
  "get-sum": { a: 0.1, b: 0.2 },
  // Without `data` it would download a file.
  "gzip-file-as-resource": { name: "hello.gz", data: "data:text/plain,hello" },
  "simulate-research-query": { topic: "sidecars" },
  "trigger-long-running-operation": { duration: 0.3, steps: 3 },
  "trigger-sampling-request": { prompt: "The capital of France?" },
  "trigger-url-elicitation": { url: "https://example.com/consent", elicitationId: "consent" },
};

const PROMPT_ARGUMENTS: Record<string, Json> = {
  "args-prompt": { city: "Zürich" },
  "completable-prompt": { department: "Sales", name: "Eve" },
  "resource-prompt": { resourceType: "Text", resourceId: "3" },
};

/** A result schema that keeps every field, where the client's own would drop those it does not know. */
const VERBATIM: StandardSchemaV1<Json> = {
  "~standard": { version: 1, vendor: "umcp", validate: (value) => ({ value: value as Json }) },
};

/** Masks what the server varies by itself: clock times, also inside blobs, and session and task ids. */
function steady(record: Json): Json {
  const mask = (text: string) =>
    text
      .replace(/\d+:\d\d:\d\d\s[AP]M/g, "<time>")
      .replace(/for session [\w-]+/g, "for session <id>");
  return JSON.parse(JSON.stringify(record), (key, value: unknown) => {
    if (typeof value !== "string") return value;
    if (key === "taskId") return "<id>";
    return mask(key === "blob" ? Buffer.from(value, "base64").toString("latin1") : value);
  }) as Json;
}

/** `prefix` is what precedes each tool's and prompt's own name; the record has the names without it. */
export async function tour(agent: Agent, prefix: string): Promise<Json> {
  const record: Json = {};
  const request = (method: string, params: Json = {}, onprogress?: (progress: unknown) => void) =>
    agent.request({ method, params }, VERBATIM, { onprogress });

  async function list(method: string, key: string, prefixed = ""): Promise<(Json & { name: string })[]> {
    const items = ((await request(method))[key] as (Json & { name: string })[]).map((item) => {
      assert.ok(item.name.startsWith(prefixed), `${item.name} lacks the prefix`);
      return { ...item, name: item.name.slice(prefixed.length) };
    });
    assert.notEqual(items.length, 0, `${method} is empty`);
    record[method] = items;
    return items;
  }

  async function read(uri: unknown): Promise<void> {
    record[`read ${uri}`] = await request("resources/read", { uri });
  }

  async function call(name: string, asTask: boolean): Promise<Json> {
    const params = { name: prefix + name, arguments: TOOL_ARGUMENTS[name] ?? {} };
    if (asTask) {
      const { task } = await request("tools/call", { ...params, task: { ttl: 60_000 } });
      return request("tasks/result", { taskId: (task as Json).taskId });
    }
    // The client drops progress that it reads together with the result, so only the first is certain.
    return request("tools/call", params, (progress) => (record[`progress of ${name}`] ??= progress));
  }

  for (const { uri } of await list("resources/list", "resources")) await read(uri);
  for (const { uriTemplate } of await list("resources/templates/list", "resourceTemplates")) {
    await read(String(uriTemplate).replace("{resourceId}", "5"));
    const ref = { type: "ref/resource", uri: uriTemplate };
    record[`complete ${uriTemplate}`] = await request("completion/complete", { ref, argument: { name: "resourceId", value: "5" } });
  }

  for (const { name } of await list("prompts/list", "prompts", prefix)) {
    record[`prompt ${name}`] = await request("prompts/get", { name: prefix + name, arguments: PROMPT_ARGUMENTS[name] });
  }
  record["complete a prompt"] = await request("completion/complete", {
    ref: { type: "ref/prompt", name: `${prefix}completable-prompt` },
    argument: { name: "name", value: "E" },
    context: { arguments: { department: "Sales" } },
  });

  for (const { name, execution } of await list("tools/list", "tools", prefix)) {
    const result = await call(name, (execution as Json | undefined)?.taskSupport === "required");
    const content = result.content as Json[];
    assert.ok(!result.isError, `${name} failed: ${JSON.stringify(content)}`);
    for (const block of content) if (block.type === "resource_link") await read(block.uri);
    // Two children have different environments: compare a variable that both are given.
    record[`tool ${name}`] = name === "get-env" ? (JSON.parse(String(content[0].text)) as Json).MARKER : result;
    // Stops the timer that the first call started.
    if (name.startsWith("toggle-")) record[`tool ${name}, again`] = await call(name, false);
  }
  return steady(record);
}
