// The official clients, in each era and over both transports, reach real servers through one umcp.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { Agent, ANSWERS } from "../support/agent.ts";
import { ERAS, REVISION } from "../support/eras.ts";
import { Umcp, UMCP_BIN, withProviders, writeConfig } from "../support/umcp.ts";
import { CLIENTS } from "./errands.ts";
import { Upstream } from "./upstreams.ts";

const [everything, legacy, modern] = await Promise.all([
  Upstream.everything("streamableHttp"),
  Upstream.python("legacy"),
  Upstream.python("modern"),
]);
const upstreams = Object.entries({ everything, legacy, modern });
const config = writeConfig(withProviders(...upstreams.map(([name, { url }]) => ({ name, url, required: true }))));
const umcp = await Umcp.serve(config);
after(() => Promise.all([umcp, everything, legacy, modern].map((program) => program.stop())));

test("each upstream is spoken to in the newest era it has", async () => {
  for (const [name, era] of [["everything", "legacy"], ["legacy", "legacy"], ["modern", "modern"]] as const) {
    const { context } = await umcp.logged("protocol.negotiated", { providerId: `test.${name}` });
    assert.equal(context?.negotiated, REVISION[era]);
  }
});

const targets = {
  HTTP: umcp.url,
  stdio: { command: UMCP_BIN, args: ["serve", "--transport", "stdio", "--config", config] },
};

for (const [language, visit] of Object.entries(CLIENTS)) {
  for (const era of ERAS) {
    for (const [transport, target] of Object.entries(targets)) {
      const job = `a ${era} ${language} client over ${transport}`;
      test(`${job} calls tools and answers questions from both eras`, async () => {
        const { revision, tools, texts } = await visit({
          era,
          target,
          calls: [
            ["test_everything_echo", { message: "Grüße 🌍" }],
            ["test_legacy_add", { a: 1, b: 2 }],
            ["test_modern_add", { a: 3, b: 4 }],
            ["test_legacy_interview", { job }],
            ["test_modern_interview", { job }],
          ],
        });
        const answers = `${ANSWERS.name} ${ANSWERS.sampled} ${ANSWERS.root}`;
        assert.equal(revision, REVISION[era]);
        assert.deepEqual(texts, ["Echo: Grüße 🌍", "3", "7", answers, answers]);
        for (const name of ["test_everything_get-sum", "test_legacy_work", "test_modern_work"]) {
          assert.ok(tools.includes(name), `${name} is not among ${tools}`);
        }
        for (const upstream of [legacy, modern]) {
          await upstream.until("the job's line", () => upstream.jobs().includes(job));
          assert.equal(upstream.jobs().filter((ran) => ran === job).length, 1, "the tool runs once");
        }
      });
    }
  }
}

test("the upstreams' own schemas check the arguments", async () => {
  await using agent = await Agent.connect("modern", umcp.url);
  for (const tool of ["test_everything_get-sum", "test_legacy_add", "test_modern_add"]) {
    await assert.rejects(agent.text(tool, { a: "one", b: 2 }));
    await umcp.logged("tool_call_error", { tool, outcome: "invalid" });
  }
  assert.deepEqual(umcp.events("tool.schema_fallback"), []);
});
