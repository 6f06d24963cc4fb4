#!/usr/bin/env bash
# The official MCP conformance suite, on both sides of umcp. Arguments go to `node --test`.
# shellcheck source=tests/suites/lib.sh
source "$(dirname "$0")/../lib.sh"
need_node
need_umcp
# One file at a time: some scenarios give an answer only half a second.
node_test --test-concurrency=1 "$@" "$SUITES"/conformance/*.test.ts
