// An installed umcp needs nothing from the checkout.

import assert from "node:assert/strict";
import { test } from "node:test";
import { run, scratchDir } from "../support/program.ts";
import { Umcp, UMCP_BIN } from "../support/umcp.ts";

test(`${UMCP_BIN} runs the demo and calls a tool`, async () => {
  const home = scratchDir();
  const options = { cwd: home, env: { HOME: home } };
  await using demo = await Umcp.start(["demo"], options);
  const answer = await run(UMCP_BIN, ["call", "demo_math_add", '{"a": 1200, "b": 34}', "--url", demo.url], options);
  assert.match(answer, /1234/);
  assert.equal(await demo.stop(), 0);
});
