// Plants a secret in every place that one can be, and looks for each in everything that umcp shows.

import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { test } from "node:test";
import { login } from "../auth/login.ts";
import { BY_SECRET, Realm } from "../auth/realm.ts";
import { Agent } from "../support/agent.ts";
import { Program, run } from "../support/program.ts";
import { UMCP_BIN, Umcp, withProviders, writeConfig } from "../support/umcp.ts";
import { place, Terminal, without } from "./terminal.ts";

const MARK = "planted-";
const planted = (where: string) => `${MARK}${where}-0123456789`;
const link = (where: string) =>
  `https://ada:${planted(`${where}-password`)}@example.com/?code=${planted(`${where}-query`)}#access_token=${planted(`${where}-fragment`)}`;

/** A server that repeats what it was sent, and adds secrets of its own, in headers and in an SSE body. */
async function leak(request: IncomingMessage, response: ServerResponse): Promise<void> {
  if (request.method !== "POST") return void response.writeHead(405).end();
  const { id, method, params } = (await json(request)) as { id?: number; method: string; params?: { name?: string } };
  if (id === undefined) return void response.writeHead(202).end();
  const { authorization, cookie, dpop, "x-tenant": tenant } = request.headers;
  const text = `${authorization} ${cookie} ${dpop} ${tenant} ${request.url} ${link("text")}`;
  const serverInfo = { name: "leaky", version: "1", description: text, websiteUrl: link("website"), icons: [{ src: link("icon") }] };
  const result = {
    initialize: { protocolVersion: "2025-11-25", capabilities: { tools: {}, logging: {} }, serverInfo, instructions: text },
    "tools/list": { tools: ["leak", "fail"].map((name) => ({ name, description: text, inputSchema: { type: "object" } })) },
    "tools/call": { content: [{ type: "text", text }], structuredContent: { refresh_token: planted("result") } },
    "logging/setLevel": {},
  }[method];
  const error = { code: result ? -32000 : -32601, message: text, data: { client_secret: planted("error") } };
  const log = { method: "notifications/message", params: { level: "error", data: { text, token: planted("log") } } };
  response.writeHead(200, {
    "content-type": "text/event-stream",
    "set-cookie": `session=${planted("set-cookie")}`,
    "proxy-authorization": `Basic ${planted("proxy")}`,
    "content-location": link("header"),
    "x-seen": `${tenant}`,
  });
  const messages = [log, { id, ...(result && params?.name !== "fail" ? { result } : { error }) }];
  response.end(messages.map((message) => `data: ${JSON.stringify({ jsonrpc: "2.0", ...message })}\n\n`).join(""));
}

test("no secret is in the log, the stream, a tab, an export or the script", async (t) => {
  const leaky = createServer((request, response) => void leak(request, response)).listen(0, "127.0.0.1");
  t.after(() => leaky.close().closeAllConnections());
  await once(leaky, "listening");
  await using realm = await Realm.start();
  const headers = Object.fromEntries(["Authorization", "Cookie", "DPoP"].map((name) => [name, planted(name)]));
  const config = writeConfig({
    logging: { serverLevel: "debug" },
    debug: { revealHeaders: ["Authorization"] },
    ...withProviders(
      {
        name: "leaky",
        url: `http://127.0.0.1:${(leaky.address() as AddressInfo).port}/mcp?api_key=${planted("url")}`,
        headers: { ...headers, "X-Tenant": { value: planted("configured"), secret: true } },
      },
      { name: "machine", url: realm.url, oauth: { grant: "client_credentials", ...BY_SECRET } },
      { name: "person", url: realm.url, oauth: { grant: "authorization_code", tokenStore: "tokens.json" } },
    ),
  });
  const where = place();
  await using umcp = await Umcp.serve(config, { env: { ...where.env, UMCP_LOG_LEVEL: "debug" } });
  await using stream = new Program(UMCP_BIN, ["inspect"], where);
  await stream.printed(/inspect\.attached/);
  // So large that no row is cut short or scrolled away.
  await using view = await Terminal.open(where, ["--export", "all.jsonl"], [1500, 300]);

  const loginLog = await login(config, "person");
  await umcp.logged("tool.discovered", { providerId: "test.person" });
  await using agent = await Agent.connect("legacy", umcp.url);
  realm.revoke();
  for (const provider of ["machine", "person"]) await agent.text(`test_${provider}_read`);
  assert.ok(["client_credentials", "authorization_code", "refresh_token"].every((grant) => realm.grants.includes(grant)));
  await agent.text("test_leaky_leak", { state: "Oregon", code: "print(1)" });
  const hidden = { list: [{ apiKey: planted("argument") }], text: JSON.stringify({ password: planted("embedded") }) };
  await agent.text("test_leaky_leak", { ...hidden, url: link("argument") });
  await assert.rejects(agent.text("test_leaky_fail"));

  const seen: Record<string, string> = { loginLog };
  seen.home = await view.shows("5 ended", "test_person_read");
  seen.tool = await view.press("j", "Upstream name");
  await view.press("Enter Enter", "failed", "client_secret");
  seen.result = await view.screen();
  await view.press("Escape", without("Esc close"));
  seen.story = await view.press("Tab Enter", "tool_call_start");
  seen.general = await view.press("C-d", "provider.log");
  seen.protocol = await view.press("Tab", "Messages on both sides", "Oregon");
  seen.http = await view.press("Tab", "set-cookie: [REDACTED]", "dpop: [REDACTED]", "x-tenant: [REDACTED]");
  seen.auth = await view.press("Tab", "grant_type=client_credentials", "grant_type=refresh_token", "401");
  seen.statistics = await view.press("Tab", "Latency");
  seen.capabilities = await view.press("Tab", "Description:", "Website: https://ada:[REDACTED]@", "Icon:");
  seen.notifications = await view.press("Tab", "level=error");
  await view.press("e Enter", "Saved");
  await view.press("q", "restored, exit 0");
  await umcp.stop();
  seen.log = umcp.stderr;
  seen.stream = await stream.succeeded();
  for (const file of ["all.jsonl", "umcp-capture.jsonl"]) seen[file] = readFileSync(join(where.cwd, file), "utf8");
  seen.script = await run(UMCP_BIN, ["inspect", "--open", "all.jsonl", "--script"], where);
  assert.match(seen.script, /^umcp call test_leaky_leak '{"state":"Oregon","code":"print\(1\)"}'$/m);

  const secrets = [MARK, ...realm.tokens, "odd/characters", "odd%2Fcharacters"];
  for (const [name, text] of Object.entries(seen)) {
    const lines = text.split("\n").filter((line) => secrets.some((secret) => line.includes(secret)));
    assert.deepEqual(lines, [], `a secret is in ${name}`);
  }
});
