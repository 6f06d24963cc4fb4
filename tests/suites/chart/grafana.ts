// Grafana's own types, as they apply to a dashboard's JSON.

import type { Dashboard, FieldConfig, FieldConfigSource, GraphFieldConfig, Panel, RowPanel } from "@grafana/schema";
import type { Options as Stat } from "@grafana/schema/dist/esm/raw/composable/stat/panelcfg/x/StatPanelCfg_types.gen";
import type { Options as Table } from "@grafana/schema/dist/esm/raw/composable/table/panelcfg/x/TablePanelCfg_types.gen";
import type { Options as TimeSeries } from "@grafana/schema/dist/esm/raw/composable/timeseries/panelcfg/x/TimeSeriesPanelCfg_types.gen";

/** JSON has strings where the schema has enums. */
type Json<T> = T extends string ? `${T}` : T extends object ? { [Key in keyof T]: Json<T[Key]> } : T;

/** Grafana fills in the options that a panel leaves out. */
interface PanelOf<Type, Options, Custom> extends Omit<Panel, "type" | "options" | "fieldConfig"> {
  type: Type;
  options: Partial<Options>;
  fieldConfig?: Omit<FieldConfigSource, "defaults"> & { defaults: Omit<FieldConfig, "custom"> & { custom?: Custom } };
}

type AnyPanel = RowPanel | PanelOf<"stat", Stat, never> | PanelOf<"table", Table, never> | PanelOf<"timeseries", TimeSeries, GraphFieldConfig>;

export type DashboardJson = Json<Omit<Dashboard, "panels"> & { panels: AnyPanel[] }>;
