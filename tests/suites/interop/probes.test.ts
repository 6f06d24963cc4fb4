// `umcp verify` passes real servers, and `umcp conform` reports the versions that each one speaks.

import assert from "node:assert/strict";
import { test } from "node:test";
import { run } from "../support/program.ts";
import { UMCP_BIN, Umcp, withProviders, writeConfig } from "../support/umcp.ts";
import { EVERYTHING, Upstream } from "./upstreams.ts";

const LEGACY = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];
const BOTH = ["2026-07-28", ...LEGACY];

interface Report {
  providers: { versions?: string[]; checks: { step: string; status: string }[] }[];
}

async function assertSpeaks(provider: object, versions: string[]): Promise<void> {
  const config = writeConfig(withProviders({ name: "real", ...provider }));
  const probe = async (command: string) =>
    (JSON.parse(await run(UMCP_BIN, [command, "--config", config, "--json"])) as Report).providers[0];
  const { checks } = await probe("verify");
  assert.deepEqual(checks.filter(({ status }) => status !== "ok"), []);
  assert.equal(checks.at(-1)?.step, "schemas");
  assert.deepEqual((await probe("conform")).versions, versions);
}

test("server-everything over stdio", async () => {
  await assertSpeaks({ command: process.execPath, args: [EVERYTHING, "stdio"] }, LEGACY);
});

for (const transport of ["sse", "streamableHttp"] as const) {
  test(`server-everything over ${transport}`, async () => {
    await using upstream = await Upstream.everything(transport);
    await assertSpeaks({ url: upstream.url, transport: transport === "sse" ? "sse" : "streamable-http" }, LEGACY);
  });
}

for (const era of ["legacy", "modern"] as const) {
  test(`the Python SDK, up to the ${era} era`, async () => {
    await using upstream = await Upstream.python(era);
    await assertSpeaks({ url: upstream.url }, era === "modern" ? BOTH : LEGACY);
    assert.deepEqual(upstream.jobs(), []);
  });
}

test("umcp itself", async () => {
  await using umcp = await Umcp.start(["demo"]);
  await assertSpeaks({ url: umcp.url }, BOTH);
});
