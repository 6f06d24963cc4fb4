// The kinds of panel and variable that the dashboard is made of.

const datasource = { type: "prometheus", uid: "${datasource}" };
const GRID_WIDTH = 24;

interface Panel {
  size: { w: number; h: number };
  [field: string]: unknown;
}

/** One number, which turns red at `badFrom`. */
export function stat(title: string, description: string, expr: string, look: { unit?: string; badFrom?: number } = {}): Panel {
  const steps = look.badFrom ? [{ color: "green", value: null }, { color: "red", value: look.badFrom }] : [{ color: "text", value: null }];
  return {
    type: "stat",
    title,
    description,
    size: { w: 4, h: 4 },
    targets: [{ refId: "A", expr, instant: true }],
    fieldConfig: { defaults: { unit: look.unit ?? "short", thresholds: { mode: "absolute", steps } }, overrides: [] },
    options: { colorMode: "value", graphMode: "none", reduceOptions: { calcs: ["lastNotNull"] } },
  };
}

/** A graph of `queries`, each under its legend. */
export function timeseries(title: string, description: string, unit: string, queries: Record<string, string>, defaults = {}): Panel {
  return {
    type: "timeseries",
    title,
    description,
    size: { w: 12, h: 8 },
    targets: Object.entries(queries).map(([legendFormat, expr], index) => ({ refId: "ABCD"[index], expr, legendFormat })),
    fieldConfig: { defaults: { unit, min: 0, custom: { fillOpacity: 10, showPoints: "never" }, ...defaults }, overrides: [] },
    options: {
      legend: { showLegend: true, displayMode: "list", placement: "bottom", calcs: [] },
      tooltip: { mode: "multi", sort: "desc" },
    },
  };
}

/** A row for each series, with the highest value first. */
export function table(title: string, description: string, expr: string, column: string): Panel {
  return {
    type: "table",
    title,
    description,
    size: { w: 12, h: 8 },
    targets: [{ refId: "A", expr, instant: true, format: "table" }],
    transformations: [{ id: "organize", options: { excludeByName: { Time: true }, renameByName: { Value: column } } }],
    options: { showHeader: true, sortBy: [{ displayName: column, desc: true }] },
  };
}

/** A choice among the values that the label `name` has in `series`. */
export function variable(name: string, label: string, series: string): object {
  const all = { includeAll: true, allValue: ".*", current: { text: "All", value: "$__all" } };
  return { type: "query", name, label, datasource, query: `label_values(${series}, ${name})`, multi: true, refresh: 2, sort: 1, ...all };
}

/** Places each row's panels from left to right, under its title. */
export function layout(rows: Record<string, Panel[]>): object[] {
  const placed: object[] = [];
  let bottom = 0;
  for (const [title, panels] of Object.entries(rows)) {
    placed.push({ id: placed.length + 1, type: "row", title, collapsed: false, panels: [], gridPos: { x: 0, y: bottom, w: GRID_WIDTH, h: 1 } });
    let [x, y] = [0, ++bottom];
    for (const { size, ...panel } of panels) {
      if (x + size.w > GRID_WIDTH) [x, y] = [0, bottom];
      placed.push({ id: placed.length + 1, ...panel, datasource, gridPos: { x, y, ...size } });
      x += size.w;
      bottom = Math.max(bottom, y + size.h);
    }
  }
  return placed;
}
