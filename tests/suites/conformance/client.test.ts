// The conformance suite as umcp's upstream: every client scenario that needs no authorization.

import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import { ERAS, REVISION } from "../support/eras.ts";
import { referee, scored } from "./referee.ts";

const DRIVER = join(import.meta.dirname, "driver.ts");

for (const revision of Object.values(REVISION)) {
  const scenarios = scored("client", revision).filter((scenario) => !scenario.startsWith("auth/"));
  for (const scenario of [...scenarios, "json-schema-2020-12-preservation"]) {
    for (const agent of ERAS) {
      test(`umcp passes ${scenario} of ${revision} for a ${agent} agent`, async () => {
        const args = ["--command", `node "${DRIVER}" ${agent}`, "--scenario", scenario, "--spec-version", revision];
        const { exitCode, output, faults } = await referee("client", args);
        assert.deepEqual(faults(scenario), []);
        assert.equal(exitCode, 0, output);
      });
    }
  }
}
