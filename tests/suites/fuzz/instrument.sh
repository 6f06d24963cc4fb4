#!/bin/sh
# A rustc wrapper that adds the coverage counters that guide libFuzzer, to umcp alone.
[ "${CARGO_CRATE_NAME:-}" != build_script_build ] || exec "$@"
exec "$@" -C passes=sancov-module -C llvm-args=-sanitizer-coverage-level=3 \
  -C llvm-args=-sanitizer-coverage-inline-8bit-counters -C llvm-args=-sanitizer-coverage-pc-table \
  -C llvm-args=-sanitizer-coverage-trace-compares
