// Under load, neither a swapped Secret nor SIGTERM loses a call.

import assert from "node:assert/strict";
import { mkdirSync, renameSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { Agent } from "../support/agent.ts";
import { ERAS } from "../support/eras.ts";
import { scratchDir } from "../support/program.ts";
import { Umcp, withProviders } from "../support/umcp.ts";
import { Upstream } from "./upstreams.ts";

const AGENTS_PER_ERA = 4;
const SWAPS = 3;
const CALLS_BETWEEN_SWAPS = 40;
const TOKEN_STEM = "token-for-the-python-upstream";

/** Publishes a version of a Secret as the kubelet does: a new folder, then one rename of `..data`. */
function publishSecret(mount: string, version: number): void {
  mkdirSync(join(mount, `..v${version}`));
  writeFileSync(join(mount, `..v${version}`, "token"), `${TOKEN_STEM}-${version}\n`);
  symlinkSync(`..v${version}`, join(mount, "..data_tmp"));
  renameSync(join(mount, "..data_tmp"), join(mount, "..data"));
}

for (const upstreamEra of ERAS) {
  test(`no call to a ${upstreamEra} upstream is lost or repeated by Secret swaps and SIGTERM`, async () => {
    const mount = scratchDir();
    const tokenFile = join(mount, "token");
    publishSecret(mount, 0);
    symlinkSync("..data/token", tokenFile);

    // The upstream reads the same file, so each swap revokes the old token in the same instant.
    await using upstream = await Upstream.python(upstreamEra, "--token-file", tokenFile);
    const headers = { Authorization: { file: tokenFile, prefix: "Bearer " } };
    await using umcp = await Umcp.serve(withProviders({ name: "py", url: upstream.url, headers, required: true }));
    await using connections = new AsyncDisposableStack();
    const eras = ERAS.flatMap((era) => Array.from({ length: AGENTS_PER_ERA }, () => era));
    const agents = await Promise.all(eras.map(async (era) => connections.use(await Agent.connect(era, umcp.url))));

    const answered: string[] = [];
    const failures: unknown[] = [];
    let signalled = false;
    const load = agents.map(async (agent, index) => {
      try {
        for (let call = 0; ; call++) answered.push(await agent.text("test_py_work", { job: `${index}-${call}` }));
      } catch (error) {
        if (!signalled) failures.push(error);
      }
    });
    const moreCalls = async () => {
      const goal = answered.length + CALLS_BETWEEN_SWAPS;
      await umcp.until("more calls", () => answered.length >= goal || failures.length > 0);
      assert.deepEqual(failures, []);
    };

    await moreCalls();
    for (let version = 1; version <= SWAPS; version++) {
      publishSecret(mount, version);
      await moreCalls();
    }

    const release = join(scratchDir(), "release");
    const held = ERAS.map((era) => agents[eras.indexOf(era)].text("test_py_work", { job: era, until_exists: release }));
    await upstream.until("the held calls", () => ERAS.every((era) => upstream.jobs().includes(era)));
    signalled = true;
    const exited = umcp.stop("SIGTERM");
    await Promise.all(load);
    writeFileSync(release, "");
    answered.push(...(await Promise.all(held)));

    assert.equal(await exited, 0);
    await upstream.stop();
    assert.deepEqual(failures, []);
    assert.deepEqual(upstream.jobs().toSorted(), answered.toSorted(), "what ran is what was answered");
    assert.equal(umcp.events("tool_call_end").length, answered.length);
    assert.equal(umcp.events("secret.reloaded").length, SWAPS);
    assert.equal(umcp.events("shutdown.complete", { aborted: 0 }).length, 1);
    assert.ok(!umcp.stderr.includes(TOKEN_STEM), "a token reached the log");
  });
}
