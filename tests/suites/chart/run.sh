#!/usr/bin/env bash
# Checks the chart, the manifests, the dashboard and the alerts, without a cluster.
# With --write, it first regenerates the files that are made from others.
# shellcheck source=tests/suites/lib.sh
source "$(dirname "$0")/../lib.sh"
need_node
need_kubernetes
need_deb prometheus
cd "$ROOT"

if [[ ${1:-} == --write ]]; then
  node "$SUITES/chart/generated.ts"
  shift
fi
need_umcp
node_test "$@" "$SUITES"/chart/*.test.ts
