// Runs the official conformance suite and reads its verdicts.

import assert from "node:assert/strict";
import { globSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { Program, scratchDir } from "../support/program.ts";

const PACKAGE = join(import.meta.dirname, "../node_modules/@modelcontextprotocol/conformance");

interface Check {
  id: string;
  status: string;
  description: string;
  errorMessage?: string;
}

/** The scenarios that a revision scores, in the order of its requirements file. */
export function scored(side: "server" | "client", revision: string): string[] {
  const requirements = readFileSync(join(PACKAGE, "requirements", `${revision}.yaml`), "utf8");
  const list = new RegExp(`^${side}:\\n((?:  - .*\\n)+)`, "m").exec(requirements);
  assert.ok(list, `no ${side} requirements for ${revision}`);
  return list[1].replaceAll("  - ", "").trim().split("\n");
}

export interface Verdicts {
  exitCode: number | null;
  output: string;
  /** A scenario's failures and warnings. That it did not run, or checked nothing, is an error. */
  faults(scenario: string): string[];
}

export async function referee(side: "server" | "client", args: string[]): Promise<Verdicts> {
  const dir = scratchDir();
  const program = new Program("node", [join(PACKAGE, "dist/index.js"), side, ...args, "--output-dir", dir]);
  const exitCode = await program.exited;
  const output = program.stdout + program.stderr;

  const results = new Map<string, Check[]>();
  for (const file of globSync("**/checks.json", { cwd: dir })) {
    const folder = dirname(file).replace(/-\d{4}-\d\d-\d\dT.*$/, "");
    results.set(folder, JSON.parse(readFileSync(join(dir, file), "utf8")) as Check[]);
  }

  function faults(scenario: string): string[] {
    const checks = results.get(side === "server" ? `server-${scenario}` : scenario) ?? [];
    const faults = checks.filter(({ status }) => status === "FAILURE" || status === "WARNING");
    const ran = faults.length > 0 || checks.some(({ status }) => status === "SUCCESS");
    assert.ok(ran, `${scenario} checked nothing:\n${output.slice(-3000)}`);
    return faults.map((check) => `${check.id}: ${check.errorMessage ?? check.description}`);
  }
  return { exitCode, output, faults };
}
