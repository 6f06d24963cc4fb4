// Saves what a real server answers, for the benchmark: server-filesystem, reading the suites' own npm packages.
//
//   node capture.ts DIR

import { mkdirSync, realpathSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { Agent } from "./agent.ts";
import { required } from "./program.ts";

const out = process.argv[2];
const packages = realpathSync(join(import.meta.dirname, "../node_modules"));

/** By file name: the tool, and the path that it reads. */
const CAPTURES: Record<string, [string, string]> = {
  markdown: ["read_text_file", "commander/Readme.md"],
  source: ["read_text_file", "zod/v4/core/util.js"],
  "source-x10": ["read_text_file", "jszip/dist/jszip.js"],
  tree: ["directory_tree", "zod"],
  "tree-x10": ["directory_tree", "."],
};

await using agent = await Agent.connect(
  "legacy",
  new StdioClientTransport({
    command: "npx",
    args: ["-y", "@modelcontextprotocol/server-filesystem@2026.8.31", packages],
    env: { ...(process.env as Record<string, string>), npm_config_cache: join(required("UMCP_TOOLS"), "npx-cache") },
  }),
);
// It would otherwise take the agent's roots for its allowed folders.
agent.setRequestHandler("roots/list", () => ({ roots: [{ uri: `file://${packages}` }] }));
mkdirSync(out);
for (const [name, [tool, path]] of Object.entries(CAPTURES)) {
  writeFileSync(join(out, name), JSON.stringify(await agent.text(tool, { path: join(packages, path) })));
}
