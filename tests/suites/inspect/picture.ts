// Draws two screens of the view, from a run of the demo, as the SVG file that is its argument.

import { writeFileSync } from "node:fs";
import { Agent } from "../support/agent.ts";
import { Umcp } from "../support/umcp.ts";
import { place, Terminal } from "./terminal.ts";

const [COLUMNS, ROWS] = [110, 20];
const [WIDTH, HEIGHT, MARGIN] = [8.4, 17, 12];
const [PAPER, INK] = ["#14171c", "#d8dee9"];
const COLOURS = [PAPER, "#f2777a", "#8fd17f", "#f0c674", "#81a2be", "#c9a0dc", "#6cc7d9", INK];

/** One screen, as `tmux capture-pane -e` spells it, with its top at `top`. */
function draw(screen: string, top: number): string[] {
  const shapes = [`<rect y="${top}" width="100%" height="${ROWS * HEIGHT + 2 * MARGIN}" rx="8" fill="${PAPER}"/>`];
  const plain = { colour: INK, bold: false, dim: false, reversed: false };
  let style = plain;
  screen.split("\n").forEach((line, row) => {
    let column = 0;
    for (const [, codes, text] of line.matchAll(/\x1b\[([\d;]*)m|([^\x1b]+)/g)) {
      if (text === undefined) {
        for (const code of codes.replace(/38;5;(\d)/, "3$1").split(";").map(Number)) {
          const changes = { 0: plain, 1: { bold: true }, 2: { dim: true }, 7: { reversed: true }, 39: { colour: INK } }[code];
          style = { ...style, ...(code >= 30 && code <= 37 ? { colour: COLOURS[code - 30] } : changes) };
        }
        continue;
      }
      const x = (at: number) => (MARGIN + (column + at) * WIDTH).toFixed(1);
      const y = top + MARGIN + row * HEIGHT;
      const span = (length: number) => (length * WIDTH).toFixed(1);
      if (style.reversed) shapes.push(`<rect x="${x(0)}" y="${y}" width="${span(text.length)}" height="${HEIGHT}" fill="${style.colour}"/>`);
      const paint = `fill="${style.reversed ? PAPER : style.colour}"${style.bold ? ' font-weight="bold"' : ""}${style.dim ? ' opacity=".55"' : ""}`;
      // Each run is placed and sized by itself, so that columns line up in any monospace font.
      for (const { 0: words, index } of text.matchAll(/\S+( \S+)*/g)) {
        const escaped = words.replaceAll("&", "&amp;").replaceAll("<", "&lt;");
        shapes.push(`<text x="${x(index)}" y="${y + 13}" textLength="${span(words.length)}" ${paint}>${escaped}</text>`);
      }
      column += text.length;
    }
  });
  return shapes;
}

const where = place();
await using umcp = await Umcp.start(["demo"], where);
await using agent = await Agent.connect("legacy", umcp.url);
await using view = await Terminal.open(where, [], [COLUMNS, ROWS]);
const capture = () => view.tmux("capture-pane", "-p", "-e", "-N");
await agent.text("demo_notes_echo", { text: "hello" });
await agent.text("demo_math_add", { a: 2, b: 3 });
await agent.text("demo_notes_whoami");
await agent.callTool({ name: "demo_math_divide", arguments: { a: 1, b: 0 } });
await agent.callTool({ name: "demo_math_add", arguments: { a: "two", b: 3 } });
const counting = agent.callTool({ name: "demo_math_count", arguments: { seconds: 3 } }, { onprogress: () => {} });
await view.press("j j j j", "ready", "1 running");
const home = await capture();
await counting;
await agent.text("demo_notes_echo", { text: "again", apiKey: "not for the screen" });
await view.press("C-d Tab", /agent ← umcp .*again/);
const panel = ROWS * HEIGHT + 3 * MARGIN;
const size = `${COLUMNS * WIDTH + 2 * MARGIN} ${2 * panel - MARGIN}`;
const svg = [
  `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${size}" font-family="DejaVu Sans Mono,Menlo,Consolas,monospace" font-size="14">`,
  "<title>umcp inspect: providers and live calls, and the MCP Protocol tab</title>",
  ...draw(home, 0),
  ...draw(await capture(), panel),
  "</svg>\n",
];
writeFileSync(process.argv[2], svg.join("\n"));
