// Starts the umcp under test and reads its log events.

import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { Program, type ProgramOptions, required, scratchDir } from "./program.ts";
import { statusOf } from "./wait.ts";

export const UMCP_BIN = required("UMCP_BIN");

export interface LogEvent {
  ts: string;
  level: string;
  event: string;
  msg: string;
  context?: Record<string, unknown>;
}

/** Parses the complete lines of a log; one that is not JSON is an error. */
export function parseEvents(log: string): LogEvent[] {
  return log
    .split("\n")
    .slice(0, -1)
    .map((line) => JSON.parse(line) as LogEvent);
}

/** A config with the given providers in the category `test`. */
export function withProviders(...providers: object[]): object {
  return { categories: { test: { providers } } };
}

/** Writes a config file and returns its path. */
export function writeConfig(config: object, dir = scratchDir()): string {
  const path = join(dir, "umcp.json");
  writeFileSync(path, JSON.stringify(config, null, 2));
  return path;
}

export class Umcp extends Program {
  /** The MCP endpoint. */
  url = "";
  /** The origin of /metrics, /healthz and /readyz. */
  adminUrl = "";

  /** Runs `umcp serve` on free ports until it is ready. `config` may be a file's path. */
  static serve(config: object | string, options?: ProgramOptions): Promise<Umcp> {
    return Umcp.start(["serve", "--config", typeof config === "string" ? config : writeConfig(config)], options);
  }

  /** The same for any command line that takes the address flags. */
  static async start(args: string[], options?: ProgramOptions): Promise<Umcp> {
    const umcp = new Umcp(UMCP_BIN, [...args, "--port", "0", "--admin-port", "0"], options);
    const server = (await umcp.logged("server.started")).context;
    const admin = (await umcp.logged("admin.started")).context;
    umcp.url = `http://127.0.0.1:${server?.port}${server?.path}`;
    umcp.adminUrl = `http://127.0.0.1:${admin?.port}`;
    await umcp.until("readiness", async () => (await statusOf(`${umcp.adminUrl}/readyz`)) === 200);
    return umcp;
  }

  /** The events so far with this name, whose context has these values. */
  events(name: string, context: Record<string, unknown> = {}): LogEvent[] {
    const wanted = Object.entries(context);
    return parseEvents(this.stderr).filter(
      (event) => event.event === name && wanted.every(([key, value]) => event.context?.[key] === value),
    );
  }

  /** Waits for the first such event. */
  logged(name: string, context?: Record<string, unknown>): Promise<LogEvent> {
    return this.until(`the event ${name}`, () => this.events(name, context).at(0));
  }

  async metrics(): Promise<string> {
    return (await fetch(`${this.adminUrl}/metrics`)).text();
  }
}
