#!/usr/bin/env bash
# Rewrites link/hot-functions.txt: the functions that umcp runs to start, to idle and to relay small calls.
# Run it when the benchmark's memory/idle has crept up. Needs valgrind.
set -euo pipefail
cd "$(dirname "$0")/.."

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cat >"$work/umcp" <<END
#!/bin/sh
exec $(command -v valgrind) --quiet --log-file=$work/log --tool=callgrind --demangle=no --compress-strings=no \
  --callgrind-out-file=$work/%p.out "${UMCP_BIN:-$PWD/target/$(rustc --print host-tuple)/release/umcp}" "\$@"
END
chmod +x "$work/umcp"
UMCP_BIN=$work/umcp benches/run.sh --no-peers --quick --only memory/idle,x1

# Without their hashes, names outlast a build.
sed -nE "s/^fn=([A-Za-z_][A-Za-z0-9_\$.]*)('[0-9]+)?$/\1/p" "$work"/*.out |
  sed -E 's/17h[0-9a-f]{16}E.*/17h/; s/(\.[0-9]+)+$//' | LC_ALL=C sort -u >link/hot-functions.txt
