// Published stdio servers work as providers, started the way their READMEs say.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { Agent } from "../support/agent.ts";
import { ERAS } from "../support/eras.ts";
import { required, scratchDir } from "../support/program.ts";
import { Umcp, withProviders } from "../support/umcp.ts";

const TOOLS = required("UMCP_TOOLS");

async function serve(provider: object): Promise<Umcp> {
  return Umcp.serve(withProviders({ ...provider, required: true }), { cwd: scratchDir() });
}

test("server-filesystem runs by npx", async () => {
  const dir = scratchDir();
  await using umcp = await serve({
    name: "files",
    command: "npx",
    args: ["-y", "@modelcontextprotocol/server-filesystem@2026.8.31", dir],
    env: { npm_config_cache: join(TOOLS, "npx-cache") },
  });
  for (const era of ERAS) {
    await using agent = await Agent.connect(era, umcp.url);
    const path = join(dir, `${era}.txt`);
    await agent.text("test_files_write_file", { path, content: "Grüße\n" });
    assert.equal(readFileSync(path, "utf8"), "Grüße\n");
    assert.equal(await agent.text("test_files_read_text_file", { path }), "Grüße\n");
    await assert.rejects(agent.text("test_files_read_text_file", { path: join(dir, "absent") }), /ENOENT/);
  }
  assert.deepEqual(umcp.events("tool.schema_fallback"), []);
  assert.equal(await umcp.stop(), 0);
});

test("mcp-server-time runs by uvx", async () => {
  await using umcp = await serve({
    name: "time",
    command: "uvx",
    args: ["mcp-server-time@2026.10.19", "--local-timezone=UTC"],
    env: { UV_CACHE_DIR: join(TOOLS, "uvx-cache") },
  });
  for (const era of ERAS) {
    await using agent = await Agent.connect(era, umcp.url);
    const noon = { source_timezone: "UTC", time: "12:00", target_timezone: "Asia/Tokyo" };
    assert.match(await agent.text("test_time_convert_time", noon), /T21:00:00\+09:00/);
    assert.match(await agent.text("test_time_get_current_time", { timezone: "Asia/Tokyo" }), /\+09:00/);
  }
  assert.deepEqual(umcp.events("tool.schema_fallback"), []);
  assert.equal(await umcp.stop(), 0);
});
