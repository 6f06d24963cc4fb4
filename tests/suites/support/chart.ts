// The chart, the dashboard and the alerts, as the chart and cluster suites read them.

import { cpSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { parse, parseAllDocuments } from "yaml";
import { run, scratchDir } from "./program.ts";

export const ROOT = join(import.meta.dirname, "../../..");
export const CHART = join(ROOT, "helm/umcp");

/** A Kubernetes object, or a part of one. Tests assert on whatever they read from it. */
export type Manifest = Record<string, any>;

export const read = (path: string): string => readFileSync(join(ROOT, path), "utf8");

export function manifests(yaml: string): Manifest[] {
  return parseAllDocuments(yaml).flatMap((document) => document.toJS() ?? []);
}

/** The flag that passes these values to helm. */
export function valuesFlag(values: object): string {
  const path = join(scratchDir(), "values.json");
  writeFileSync(path, JSON.stringify(values));
  return `--values=${path}`;
}

/** The path of a copy of the example chart, with the umcp chart built in. */
export async function exampleChart(): Promise<string> {
  const copy = scratchDir();
  cpSync(join(ROOT, "helm"), copy, { recursive: true, filter: (path) => !path.endsWith("Chart.lock") });
  const chart = join(copy, "examples/my-agent");
  await run("helm", ["dependency", "update", "--skip-refresh", chart]);
  return chart;
}

export interface Alert {
  alert: string;
  expr: string;
  annotations: { runbook_url: string };
}

export const alerts = (): Alert[] => parse(read("dashboards/alerts.yaml")).groups[0].rules;

export interface Dashboard {
  panels: { type: string; title: string; targets?: { expr: string }[] }[];
  templating: { list: { type: string; name: string; query: string }[] };
}

export const dashboard = (): Dashboard => JSON.parse(read("dashboards/umcp.json"));
