// The "client" of the conformance suite's `auth` scenarios: a user who logs in whenever umcp asks
// for it, and an agent that calls the one tool. Usage: node driver.ts URL.

import { Agent, textOf } from "../support/agent.ts";
import { Umcp, withProviders, writeConfig } from "../support/umcp.ts";
import { login } from "./login.ts";

/** More than the suite allows, so that it is umcp that has to stop asking. */
const PATIENCE = 6;

const given = JSON.parse(process.env.MCP_CONFORMANCE_CONTEXT ?? "{}") as Record<string, string | undefined>;
const needsPerson = !process.env.MCP_CONFORMANCE_SCENARIO?.includes("client-credentials");
const client = {
  clientId: given.client_id,
  clientSecret: given.client_secret,
  privateKey: given.private_key_pem,
  signingAlgorithm: given.signing_algorithm,
};
const clientMetadataUrl = given.client_id ? undefined : "https://conformance-test.local/client-metadata.json";
const oauth = needsPerson
  ? { ...client, grant: "authorization_code", tokenStore: "tokens.json", clientMetadataUrl }
  : { ...client, grant: "client_credentials" };
const config = writeConfig(withProviders({ name: "scenario", url: process.argv[2], prefix: "", oauth }));

/** What went wrong, if anything did. */
async function useTheTool(): Promise<string | undefined> {
  await using umcp = await Umcp.serve(config);
  const first = () => [...umcp.events("tool.discovered"), ...umcp.events("provider.unavailable")].at(0);
  const { event, context } = await umcp.until("the first connection", first);
  if (event === "provider.unavailable") return String(context?.error);
  await using agent = await Agent.connect("modern", umcp.url);
  const result = await agent.callTool({ name: "test-tool", arguments: {} });
  return result.isError ? textOf(result) : undefined;
}

let problem = await useTheTool();
for (let logins = 0; logins < PATIENCE && problem?.includes("umcp login test.scenario"); logins++) {
  await login(config, "test.scenario");
  problem = await useTheTool();
}
if (problem) throw new Error(problem);
