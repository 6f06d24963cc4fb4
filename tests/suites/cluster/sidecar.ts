// The life of one agent pod, from its first call to its deletion.

import assert from "node:assert/strict";
import { before, test } from "node:test";
import { agentContainer, apply, eventually, get, helm, install, kubectl, NAMESPACE, Pod, secret, startKubectl } from "./cluster.ts";
import { eventNames } from "./logs.ts";
import type { Call } from "./pod/agent.ts";

const TOOL = "web_search_wait";
const LOAD: Call[] = Array(4).fill([TOOL, { ms: 40 }]);
const SEARCH = { name: "search", url: "http://search:8080/rotating", headers: { Authorization: { dir: "/run/secrets/keys", prefix: "Bearer " } } };

const values = (...providers: object[]) => ({
  agent: { container: agentContainer(TOOL) },
  secrets: ["keys"],
  config: { categories: { web: { providers } } },
  otlp: { endpoint: "http://jaeger:4318", resourceAttributes: { "deployment.environment.name": "test" } },
  test: { tool: TOOL },
});

export function sidecar(): void {
  let pod: Pod;

  before(async () => {
    await apply(secret("keys", { key: "key-generation-1\n" }));
    await install("agent", values(SEARCH));
    pod = await Pod.ready("umcp-instance=agent");
  });

  test("the agent's first call succeeds with no retry, and helm test passes", async (t) => {
    assert.equal(await pod.log("agent"), "first call: waited 0\n");
    assert.deepEqual(await pod.restarts(), { umcp: 0, agent: 0 });
    t.diagnostic(`resident after one call: ${await pod.resident()}`);
    await helm("test", "agent");
  });

  test("the agent sees neither the Secret, nor a ServiceAccount token, nor the sidecar's process", async () => {
    const { env, mounts, programs } = await pod.order("surroundings");
    assert.doesNotMatch(JSON.stringify(env), /key-generation/);
    assert.ok(mounts.includes("/etc/hosts"));
    assert.deepEqual(mounts.filter((mount) => /secrets|umcp/.test(mount)), []);
    assert.deepEqual(programs, ["node"]);
  });

  test("replacing the Secret and the config under load fails no call and restarts nothing", async (t) => {
    await pod.order("start", LOAD);
    for (const generation of ["2", "3"]) {
      await pod.progress();
      await apply(secret("keys", { key: `key-generation-${generation}\n` }));
      await pod.refreshVolumes();
      await eventually("the new key", async () => (await pod.order("call", ["web_search_generation"])) === generation);
    }
    await install("agent", values(SEARCH, { name: "added", url: "http://search:8080/mcp" }));
    await pod.refreshVolumes();
    await eventually("the new provider", async () => (await pod.order("call", ["web_added_wait"])) === "waited 0");
    await pod.progress();

    const { succeeded, failures } = await pod.order("stop");
    assert.deepEqual(failures, []);
    assert.deepEqual(await pod.restarts(), { umcp: 0, agent: 0 });
    assert.match(await kubectl("get", "replicasets", "--selector=umcp-instance=agent", "--output=name"), /^.*\n$/);
    t.diagnostic(`resident after ${succeeded} calls: ${await pod.resident()}`);
  });

  test("every line of the log passes jq, and none holds a key", async () => {
    const log = await kubectl("logs", pod.name, "--container=umcp");
    const names = new Set(await eventNames(log));
    for (const name of ["tool_call_end", "secret.reloaded", "config.reloaded"]) assert.ok(names.has(name), name);
    assert.doesNotMatch(log, /key-generation-\d/);
  });

  test("the traceId of a log line finds the call's spans, with the pod's identity", async () => {
    await pod.order("call", [TOOL]);
    const ends = [...(await pod.log("umcp")).matchAll(/"tool_call_end".*"traceId":"(\w+)"/g)];
    const receiver = await Pod.ready("app=jaeger");
    const log = await eventually("the spans", async () => {
      const log = await receiver.log("jaeger");
      return log.split(`: ${ends.at(-1)![1]}`).length === 3 && log;
    });
    const { metadata, spec } = await pod.manifest();
    const identity = {
      "service.name": "umcp",
      "k8s.namespace.name": NAMESPACE,
      "k8s.pod.name": pod.name,
      "k8s.pod.uid": metadata.uid,
      "k8s.node.name": spec.nodeName,
      "deployment.environment.name": "test",
    };
    for (const [name, value] of Object.entries(identity)) assert.ok(log.includes(`${name}: Str(${value})`), name);
  });

  test("umcp inspect shows the agent's calls from inside the sidecar", async () => {
    const inspect = startKubectl("exec", pod.name, "--container=umcp", "--", "umcp", "inspect", "--json", "--for=10s");
    await inspect.until("a call", async () => (await pod.order("call", [TOOL, { ms: 123 }])) && inspect.stdout.includes("waited 123"));
    await inspect.stop();
  });

  test("after a restart of the sidecar alone, the agent's session still works", async () => {
    const session = await pod.order("session");
    await pod.restartSidecar();
    await eventually("readiness", () => get(`pods/${pod.name}:9464/proxy/readyz`));
    assert.equal(await pod.order("call", [TOOL]), "waited 0");
    assert.ok(session);
    assert.equal(await pod.order("session"), session);
    assert.deepEqual(await pod.restarts(), { umcp: 1, agent: 0 });
  });

  test("deleting the pod lets a long call finish, and umcp stops after the agent", async () => {
    const [agent, umcp] = ["agent", "umcp"].map((container) => startKubectl("logs", "--follow", pod.name, `--container=${container}`));
    await agent.printed(/first call/);
    await pod.order("begin", [TOOL, { ms: 8000 }]);
    await umcp.printed(/"ms":8000/);
    await kubectl("delete", "pod", pod.name, "--wait=false");
    assert.match(await agent.succeeded(), /SIGTERM with 1 running\nlong call: waited 8000\nlast call: waited 0\n$/);
    const names = await eventNames(await umcp.succeeded());
    assert.ok(names.lastIndexOf("tool_call_end") < names.indexOf("shutdown.signal"));
    assert.ok(names.includes("shutdown.complete"));
    await helm("uninstall", "agent");
  });
}
