// Reads a sidecar's log as the docs do: with jq.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { run, scratchDir } from "../support/program.ts";

/** The name of each line's event. A line that is not an event is an error. */
export async function eventNames(log: string): Promise<string[]> {
  const path = join(scratchDir(), "umcp.log");
  writeFileSync(path, log);
  const names = (await run("jq", ["--raw-input", "--raw-output", "fromjson | .event | strings", path])).split("\n");
  assert.equal(names.length, log.split("\n").length, "a line of the log is not an event");
  return names.slice(0, -1);
}
