// The test's namespace, and the ways into it: kubectl, helm, and the API server's proxy to pods.

import { randomBytes } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join, relative } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { CHART, type Manifest, ROOT, valuesFlag } from "../support/chart.ts";
import { Program, required, run, scratchDir } from "../support/program.ts";
import { until } from "../support/wait.ts";
import type { Orders } from "./pod/agent.ts";

export const NAMESPACE = `umcp-test-${randomBytes(3).toString("hex")}`;
export const IMAGE = { repository: required("UMCP_IMAGE"), tag: required("UMCP_TAG") };
export const TOOLBOX = { ...IMAGE, repository: `${IMAGE.repository}-toolbox` };
export const BUSYBOX = required("UMCP_BUSYBOX");
export const named = ({ repository, tag }: typeof IMAGE) => `${repository}:${tag}`;

const CONTEXT = required("UMCP_CONTEXT");
export const startKubectl = (...args: string[]) => new Program("kubectl", [`--context=${CONTEXT}`, `--namespace=${NAMESPACE}`, ...args]);
export const kubectl = (...args: string[]) => startKubectl(...args).succeeded();
export const helm = (...args: string[]) => run("helm", [`--kube-context=${CONTEXT}`, `--namespace=${NAMESPACE}`, ...args]);

export const RESTRICTED = {
  runAsNonRoot: true,
  runAsUser: 1000,
  allowPrivilegeEscalation: false,
  capabilities: { drop: ["ALL"] },
  seccompProfile: { type: "RuntimeDefault" },
};

let api = "";

/** Makes the namespace. The result removes it. */
export async function open(): Promise<() => Promise<void>> {
  const proxy = startKubectl("proxy", "--port=0");
  api = `http://${(await proxy.printed(/serve on (\S+)/))[1]}/api/v1/namespaces/${NAMESPACE}`;
  const labels = { "pod-security.kubernetes.io/enforce": "restricted", "pod-security.kubernetes.io/warn": "restricted" };
  await apply({ apiVersion: "v1", kind: "Namespace", metadata: { name: NAMESPACE, labels } });
  await eventually("the default ServiceAccount", () => get("serviceaccounts/default"));
  return async () => {
    await kubectl("delete", "namespace", NAMESPACE, "--wait=false");
    await proxy.stop();
  };
}

/** Like `until`, at a pace that suits an API server. */
export const eventually: typeof until = (what, probe) => until(what, async () => (await probe()) || sleep(400, undefined));

/** The body at a path under the namespace, or undefined if there is none yet. */
export async function get(path: string): Promise<string | undefined> {
  const response = await fetch(`${api}/${path}`);
  const body = await response.text();
  return response.ok ? body : undefined;
}

export async function apply(...items: object[]): Promise<void> {
  const path = join(scratchDir(), "list.json");
  writeFileSync(path, JSON.stringify({ apiVersion: "v1", kind: "List", items }));
  await kubectl("apply", "--server-side", "--filename", path);
}

export const secret = (name: string, stringData: object) => ({ apiVersion: "v1", kind: "Secret", metadata: { name }, stringData });

/** Applies a folder of deploy/ with the test's images in place of the published ones. */
export async function kustomize(folder: string, images: Record<string, string>, more: object = {}): Promise<void> {
  const dir = scratchDir();
  const replacements = Object.entries(images).map(([name, image]) => {
    const [, newName, newTag] = /(.*):(.*)/.exec(image)!;
    return { name, newName, newTag };
  });
  const overlay = { resources: [relative(dir, join(ROOT, "deploy", folder))], images: replacements, ...more };
  writeFileSync(join(dir, "kustomization.yaml"), JSON.stringify(overlay));
  await kubectl("apply", "--warnings-as-errors", "--kustomize", dir);
}

/** Installs or upgrades the chart, without waiting for its pods. */
export async function install(release: string, values: object): Promise<void> {
  const base = { fullnameOverride: release, image: IMAGE, agent: { standInImage: BUSYBOX } };
  await helm("upgrade", "--install", release, CHART, valuesFlag(base), valuesFlag(values));
}

/** The scripted agent, as a container. */
export const agentContainer = (firstTool: string, ...env: object[]) => ({
  name: "agent",
  image: named(TOOLBOX),
  command: ["node", "/suites/cluster/pod/agent.ts"],
  env: [{ name: "FIRST_TOOL", value: firstTool }, ...env],
  readinessProbe: { tcpSocket: { port: 8000 }, periodSeconds: 1 },
  securityContext: RESTRICTED,
});

export async function pods(selector: string): Promise<Manifest[]> {
  return JSON.parse((await get(`pods?labelSelector=${encodeURIComponent(selector)}`))!).items;
}

export class Pod {
  readonly name: string;

  constructor(name: string) {
    this.name = name;
  }

  /** Waits for a pod with these labels to be ready. */
  static async ready(selector: string): Promise<Pod> {
    const isReady = ({ metadata, status }: Manifest) =>
      !metadata.deletionTimestamp && status.conditions?.some(({ type, status }: Manifest) => type === "Ready" && status === "True");
    const pod = await eventually(`a ready pod with ${selector}`, async () => (await pods(selector)).find(isReady));
    return new Pod(pod.metadata.name);
  }

  async manifest(): Promise<Manifest> {
    return JSON.parse((await get(`pods/${this.name}`))!);
  }

  async restarts(): Promise<Record<string, number>> {
    const { initContainerStatuses = [], containerStatuses } = (await this.manifest()).status;
    return Object.fromEntries([...initContainerStatuses, ...containerStatuses].map(({ name, restartCount }) => [name, restartCount]));
  }

  /** umcp's resident memory, for the report. */
  async resident(): Promise<string> {
    const metrics = await get(`pods/${this.name}:9464/proxy/metrics`);
    return `${(Number(/^process_resident_memory_bytes (.*)/m.exec(metrics!)![1]) / 2 ** 20).toFixed(1)} MiB`;
  }

  async log(container: string): Promise<string> {
    return (await get(`pods/${this.name}/log?container=${container}`)) ?? "";
  }

  logged(container: string, pattern: RegExp): Promise<RegExpExecArray> {
    return eventually(`${pattern} in the log of ${this.name}`, async () => pattern.exec(await this.log(container)));
  }

  /** Has the scripted agent do something. */
  async order<Name extends keyof Orders>(name: Name, ...argument: Parameters<Orders[Name]>): Promise<Awaited<ReturnType<Orders[Name]>>> {
    const response = await fetch(`${api}/pods/${this.name}:8000/proxy/`, { method: "POST", body: JSON.stringify([name, ...argument]) });
    if (!response.ok) throw new Error(`the agent in ${this.name} did not take "${name}": ${await response.text()}`);
    return response.json() as never;
  }

  /** Waits until the agent's load has had more successes. */
  async progress(): Promise<void> {
    const before = await this.order("succeeded");
    await eventually("100 more calls", async () => (await this.order("succeeded")) >= before + 100);
  }

  /** A change to the pod makes the kubelet update its volumes now, and not within a minute or two. */
  async refreshVolumes(): Promise<void> {
    await kubectl("annotate", "--overwrite", "pod", this.name, `refreshed=${Date.now()}`);
  }

  /** Ends the sidecar alone, from a debug container of its own user, since its image has no `kill`. */
  async restartSidecar(): Promise<void> {
    const kill = ["node", "--eval", "process.kill(1, 'SIGTERM')"];
    await kubectl("debug", this.name, "--target=umcp", "--profile=restricted", `--image=${named(TOOLBOX)}`, "--", ...kill);
    await eventually("the sidecar's restart", async () => (await this.restarts()).umcp > 0);
  }
}
