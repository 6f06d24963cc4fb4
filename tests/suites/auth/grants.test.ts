// Both grants against oidc-provider.

import assert from "node:assert/strict";
import { statSync } from "node:fs";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { Agent } from "../support/agent.ts";
import { Umcp, withProviders, writeConfig } from "../support/umcp.ts";
import { until } from "../support/wait.ts";
import { login } from "./login.ts";
import { BY_KEY, BY_SECRET, Realm } from "./realm.ts";

const DEBUG = { env: { UMCP_LOG_LEVEL: "debug" } };

function configFor(realm: Realm, oauth: object): string {
  return writeConfig(withProviders({ name: "realm", url: realm.url, prefix: "", oauth }));
}

function assertHidden(secrets: string[], log: string): void {
  assert.ok(secrets.length > 0 && log.includes("oauth-http.exchange"));
  for (const secret of secrets) assert.ok(!log.includes(secret), `the log shows ${secret}`);
}

function many(agent: Agent, tool: string): Promise<string[]> {
  return Promise.all(Array.from({ length: 20 }, () => agent.text(tool)));
}

for (const client of [BY_SECRET, BY_KEY]) {
  for (const endpoint of ["discovered", "configured"]) {
    test(`client credentials ${client.clientId} work with a ${endpoint} token endpoint`, async () => {
      await using realm = await Realm.start();
      const known = endpoint === "configured" ? { tokenUrl: `${realm.issuer}/token`, scopes: ["read"] } : {};
      await using umcp = await Umcp.serve(configFor(realm, { grant: "client_credentials", ...client, ...known }), DEBUG);
      await umcp.logged("tool.discovered");
      await using agent = await Agent.connect("legacy", umcp.url);
      assert.equal(await agent.text("read"), `${client.clientId} with [REDACTED]`);

      realm.revoke();
      await many(agent, "read");
      assert.equal(realm.grants.length, 2, "one new token serves every refused call");
      await many(agent, "write");
      assert.equal(realm.grants.length, 3, "and one more has the further scope");
      assertHidden([...realm.tokens, BY_SECRET.clientSecret], umcp.stderr);
    });
  }
}

test("a token is renewed before it expires, with no call to prompt it", async () => {
  await using realm = await Realm.start({ tokenSeconds: 8 });
  await using umcp = await Umcp.serve(configFor(realm, { grant: "client_credentials", ...BY_SECRET }));
  await until("a renewal", () => realm.grants.length > 1);
  await using agent = await Agent.connect("modern", umcp.url);
  assert.match(await agent.text("read"), /^by-secret/);
});

test("a wrong secret names the step, the cause and what to check", async () => {
  await using realm = await Realm.start();
  const oauth = { grant: "client_credentials", ...BY_SECRET, clientSecret: "not the secret" };
  await using umcp = await Umcp.serve(configFor(realm, oauth));
  const { context } = await umcp.logged("provider.unavailable");
  assert.match(String(context?.error), /the token request.*invalid_client.*oauth\.clientId/);
});

test("one login serves a running sidecar, its refreshes, a step-up and a second process", async () => {
  await using realm = await Realm.start();
  const config = configFor(realm, { grant: "authorization_code", tokenStore: "state/tokens.json" });
  await using umcp = await Umcp.serve(config, DEBUG);
  assert.match(String((await umcp.logged("provider.unavailable")).context?.error), /`umcp login test\.realm`/);

  let logs = await login(config, "realm");
  assert.equal(statSync(join(dirname(config), "state/tokens.json")).mode & 0o777, 0o600);
  await umcp.logged("tool.discovered");
  await using agent = await Agent.connect("modern", umcp.url);
  assert.equal(await agent.text("read"), "ada with [REDACTED]");

  await assert.rejects(agent.text("write"), /more scopes \(write\).*`umcp login test\.realm`/);
  await agent.text("read");
  logs += await login(config, "realm");
  await Promise.all([agent.text("write"), agent.text("read")]);

  // oidc-provider ends the whole grant if a refresh token is used twice, by either process.
  await using second = await Umcp.serve(config, DEBUG);
  await second.logged("tool.discovered");
  await using other = await Agent.connect("legacy", second.url);
  for (let round = 0; round < 3; round++) {
    realm.revoke();
    await Promise.all([many(agent, "read"), many(other, "write")]);
  }
  assert.deepEqual(realm.grants.slice(2), Array(3).fill("refresh_token"));
  assertHidden(realm.tokens, logs + umcp.stderr + second.stderr);
});
