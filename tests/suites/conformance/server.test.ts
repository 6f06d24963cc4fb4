// The conformance suite as umcp's agent: each era's scenarios before a fixture of each era.

import assert from "node:assert/strict";
import { join } from "node:path";
import { test, type TestContext } from "node:test";
import { type Era, ERAS, REVISION } from "../support/eras.ts";
import { Program } from "../support/program.ts";
import { Umcp, withProviders } from "../support/umcp.ts";
import { referee, scored } from "./referee.ts";

const SCORED = { legacy: 30, modern: 37 };

/** Scenarios that the suite runs without scoring them, and that must pass all the same. */
const UNSCORED = {
  legacy: ["server-session-lifecycle", "json-schema-2020-12"],
  modern: ["json-schema-2020-12", "http-header-validation", "http-custom-header-server-validation"],
};

/** What a modern agent cannot get from a legacy server through any relay, by scenario. */
const IMPOSSIBLE_WITH_A_LEGACY_SERVER: Record<string, string> = {
  "input-required-result-basic-elicitation":
    'it wants the question under the key "user_name", and a legacy request has no key to carry over',
  "input-required-result-ignore-extra-params":
    'it answers "user_name" before being asked, and no key ties that answer to a legacy request',
};

async function startFixture(era: Era): Promise<[Program, string]> {
  const fixture = new Program("node", [join(import.meta.dirname, "fixture/server.ts"), era]);
  return [fixture, (await fixture.printed(/http:\S+/))[0]];
}

async function conforms(t: TestContext, era: Era, url: string, impossible: Record<string, string> = {}): Promise<void> {
  const scenarios = scored("server", REVISION[era]);
  assert.equal(scenarios.length, SCORED[era]);
  const { faults } = await referee("server", ["--url", url, "--requirements", REVISION[era]]);

  const passed = scenarios.filter((scenario) => faults(scenario).length === 0);
  t.diagnostic(`${passed.length} of ${scenarios.length} scored scenarios pass`);
  const unexpected = [...scenarios, ...UNSCORED[era]].filter((scenario) => !(scenario in impossible));
  assert.deepEqual(
    unexpected.flatMap((scenario) => faults(scenario).map((fault) => `${scenario}: ${fault}`)),
    [],
  );
  for (const [scenario, reason] of Object.entries(impossible)) {
    assert.ok(!passed.includes(scenario), `${scenario} passes, yet is listed as impossible`);
    t.diagnostic(`${scenario} cannot pass: ${reason}`);
  }
}

for (const era of ERAS) {
  test(`the ${era} fixture conforms by itself`, async (t) => {
    const [program, url] = await startFixture(era);
    await using _fixture = program;
    await conforms(t, era, url);
  });

  for (const upstream of ERAS) {
    test(`umcp conforms to ${REVISION[era]} before a ${upstream} fixture`, async (t) => {
      const [program, url] = await startFixture(upstream);
      await using _fixture = program;
      await using umcp = await Umcp.serve({
        ...withProviders({ name: "fixture", url, prefix: "", required: true }),
        // Some scenarios never answer their question, and a stop would wait for them.
        server: { drainTimeout: "100ms" },
      });
      await umcp.logged("protocol.negotiated", { negotiated: REVISION[upstream] });
      await conforms(t, era, umcp.url, era === "modern" && upstream === "legacy" ? IMPOSSIBLE_WITH_A_LEGACY_SERVER : {});
    });
  }
}
