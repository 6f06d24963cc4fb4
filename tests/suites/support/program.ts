// Child processes and scratch folders that do not outlive the test run.

import { type ChildProcess, spawn } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { until } from "./wait.ts";

const cleanups: (() => void)[] = [];
process.on("exit", () => cleanups.toReversed().forEach((cleanup) => cleanup()));
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => process.exit(1));

export function scratchDir(): string {
  const dir = mkdtempSync(join(tmpdir(), "umcp-suite-"));
  cleanups.push(() => rmSync(dir, { recursive: true, force: true }));
  return dir;
}

/** A variable that the suite's run.sh sets. */
export function required(name: string): string {
  const value = process.env[name];
  if (!value) throw new Error(`${name} is not set: start the suite by its run.sh`);
  return value;
}

export interface ProgramOptions {
  /** Added to this process's environment. */
  env?: Record<string, string>;
  cwd?: string;
}

/** A running program whose output is kept. */
export class Program implements AsyncDisposable {
  stdout = "";
  stderr = "";
  /** The exit code, or null after death by a signal. Settles once all output is read. */
  readonly exited: Promise<number | null>;
  readonly #child: ChildProcess;
  #running = true;

  constructor(command: string, args: string[], { env, cwd }: ProgramOptions = {}) {
    const child = spawn(command, args, { cwd, env: { ...process.env, ...env }, stdio: ["ignore", "pipe", "pipe"] });
    child.stdout.setEncoding("utf8").on("data", (text: string) => (this.stdout += text));
    child.stderr.setEncoding("utf8").on("data", (text: string) => (this.stderr += text));
    child.on("error", (error) => (this.stderr += `${error.message}\n`));
    this.exited = new Promise((resolve) => child.on("close", resolve));
    void this.exited.then(() => (this.#running = false));
    this.#child = child;
    cleanups.push(() => child.kill("SIGKILL"));
  }

  /** Like `until`, but gives up when the program exits, and shows its last output on failure. */
  async until<T>(what: string, probe: Parameters<typeof until<T>>[1]): Promise<T> {
    try {
      return await until<T>(what, async () => {
        const running = this.#running;
        const value = await probe();
        if (!value && !running) throw new Error(`exited before ${what}`);
        return value;
      });
    } catch (cause) {
      throw new Error(this.#describe(String(cause)), { cause });
    }
  }

  /** Waits until stdout or stderr matches. */
  printed(pattern: RegExp): Promise<RegExpExecArray> {
    return this.until(`output ${pattern}`, () => pattern.exec(this.stdout) ?? pattern.exec(this.stderr));
  }

  /** Waits for exit code 0, and returns stdout. */
  async succeeded(): Promise<string> {
    const code = await this.exited;
    if (code !== 0) throw new Error(this.#describe(`exit code ${code}`));
    return this.stdout;
  }

  stop(signal: NodeJS.Signals = "SIGTERM"): Promise<number | null> {
    this.#child.kill(signal);
    return this.exited;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.stop();
  }

  #describe(problem: string): string {
    return `${this.#child.spawnargs.join(" ")}: ${problem}\n${this.stdout.slice(-6000)}\n${this.stderr.slice(-6000)}`;
  }
}

/** Runs a program to its end and returns its stdout; any exit code but 0 is an error. */
export function run(command: string, args: string[], options?: ProgramOptions): Promise<string> {
  return new Program(command, args, options).succeeded();
}
