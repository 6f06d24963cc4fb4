#!/usr/bin/env bash
# The tests that need the machine to themselves, one at a time.
#
#   run.sh [soak|overload|limits]...   (default: soak and overload)
#
#   UMCP_SOAK_SECONDS  how long the soak's traffic lasts (default: 20)
#   UMCP_OVERLOAD      `full` for the default limits and 10,000 streams (default: an eighth of that)
# shellcheck source=tests/suites/lib.sh
source "$(dirname "$0")/../lib.sh"

(($#)) || set -- soak overload
for name; do
  [[ $name =~ ^(soak|overload|limits)$ ]] || die "there is no test named $name: choose soak, overload or limits"
done
[[ -z ${UMCP_BIN:-} ]] || need_umcp
cd "$ROOT"
cargo test --locked --test e2e -- --ignored --nocapture --test-threads=1 "${@/#/stress_}"
