#!/usr/bin/env bash
# umcp among real programs: official MCP clients and servers, an OTLP receiver, promtool and jq.
# Arguments go to `node --test`.
# shellcheck source=tests/suites/lib.sh
source "$(dirname "$0")/../lib.sh"
need_node
need_python
need_conda jq 1.8.2
need_deb prometheus
need_umcp
node_test "$@" "$SUITES"/interop/*.test.ts
