// The "client" of the conformance suite's client mode: umcp before the scenario's server, and an
// agent that uses everything umcp then offers. Usage: node driver.ts legacy|modern URL.

import type { Tool } from "@modelcontextprotocol/client";
import { Agent } from "../support/agent.ts";
import type { Era } from "../support/eras.ts";
import { Umcp, withProviders } from "../support/umcp.ts";

interface ToolCall {
  name: string;
  arguments: Record<string, unknown>;
}

const [era, url] = process.argv.slice(2);
const scripted = (JSON.parse(process.env.MCP_CONFORMANCE_CONTEXT ?? "{}") as { toolCalls?: ToolCall[] }).toolCalls;

function plausibleCall({ name, inputSchema }: Tool, tools: Tool[]): ToolCall {
  const value = (key: string): unknown => {
    const { type } = inputSchema.properties?.[key] as { type?: string };
    // The one scenario that wants an object wants another tool's schema back.
    if (type === "object") return tools[0].inputSchema;
    return type === "number" || type === "integer" ? 2 : "text";
  };
  return { name, arguments: Object.fromEntries((inputSchema.required ?? []).map((key) => [key, value(key)])) };
}

// One scripted call has a null where its schema wants a boolean, which validation would refuse.
await using umcp = await Umcp.serve(withProviders({ name: "scenario", url, prefix: "", required: true, validate: !scripted }));
try {
  await using agent = await Agent.connect(era as Era, umcp.url);
  const { tools } = await agent.listTools();
  for (const call of scripted ?? tools.map((tool) => plausibleCall(tool, tools))) {
    // Some scenarios list a tool only for its schema, and refuse its call. The referee judges what arrived.
    console.log(call.name, await agent.callTool(call).then(JSON.stringify, String));
  }
  const capabilities = agent.getServerCapabilities();
  if (capabilities?.resources) {
    for (const { uri } of (await agent.listResources()).resources) await agent.readResource({ uri });
  }
  if (capabilities?.prompts) {
    for (const { name } of (await agent.listPrompts()).prompts) await agent.getPrompt({ name });
  }
} finally {
  console.error(umcp.stderr);
}
