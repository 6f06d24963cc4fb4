// `umcp inspect` in a tmux server of its own.

import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { run, scratchDir } from "../support/program.ts";
import { UMCP_BIN } from "../support/umcp.ts";
import { until } from "../support/wait.ts";

export const TABS = ["General", "MCP Protocol", "HTTP Debug", "Auth", "Statistics", "Capabilities", "Notifications"];

/** A folder for a sidecar's socket and a viewer's files, and the variables that make both use only that one. */
export function place(): { cwd: string; env: Record<string, string> } {
  const cwd = scratchDir();
  return { cwd, env: { XDG_RUNTIME_DIR: cwd, TMPDIR: cwd } };
}

export class Terminal implements AsyncDisposable {
  readonly #dir = scratchDir();

  /** Once the view has ended, the screen says how and whether the terminal's settings are as before. */
  static async open(where: ReturnType<typeof place>, args: string[] = [], [columns, rows] = [80, 24]): Promise<Terminal> {
    const terminal = new Terminal();
    const config = join(terminal.#dir, "tmux.conf");
    writeFileSync(config, "set -g status off\nset -g set-clipboard on\nset -g escape-time 0\n");
    const script = `before=$(stty -g); "$@"; code=$?; [ "$before" = "$(stty -g)" ] && echo "restored, exit $code"; sleep 300`;
    // No TERM and no PATH, as in an image that holds only the binary.
    const variables = Object.entries(where.env).map(([name, value]) => `${name}=${value}`);
    const command = ["sh", "-c", script, "sh", "env", "-i", ...variables, UMCP_BIN, "inspect", ...args];
    const size = ["-x", `${columns}`, "-y", `${rows}`];
    await terminal.tmux("-f", config, "new-session", "-d", ...size, "-c", where.cwd, ...command);
    await terminal.shows("Providers and tools");
    return terminal;
  }

  tmux(...args: string[]): Promise<string> {
    return run("tmux", ["-u", "-S", join(this.#dir, "socket"), ...args]);
  }

  screen(): Promise<string> {
    return this.tmux("capture-pane", "-p");
  }

  /** Presses keys, by tmux's names, and waits for what the screen should then hold. */
  async press(keys: string, ...wanted: (string | RegExp)[]): Promise<string> {
    await this.tmux("send-keys", "--", ...keys.split(" "));
    return this.shows(...wanted);
  }

  async type(text: string): Promise<void> {
    await this.tmux("send-keys", "-l", "--", text);
  }

  async shows(...wanted: (string | RegExp)[]): Promise<string> {
    let screen = "";
    const holds = (part: string | RegExp) => (typeof part === "string" ? screen.includes(part) : part.test(screen));
    await until(wanted.join(" and "), async () => ((screen = await this.screen()), wanted.every(holds))).catch((cause) => {
      throw new Error(`${cause} on\n${screen}`);
    });
    return screen;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.tmux("kill-server");
  }
}

/** Matches a screen that does not hold `text`. */
export function without(text: string): RegExp {
  return new RegExp(`^(?![^]*${text})`);
}
