#!/usr/bin/env bash
# Checks the repository's TypeScript, Python and shell.
# shellcheck source=tests/suites/lib.sh
source "$(dirname "$0")/../lib.sh"
need_node
need_python
need_conda shellcheck 0.11.0
cd "$ROOT"

files() { git ls-files -z --cached --others --exclude-standard -- "$@"; }

tsc --project tests/suites
files '*.py' | xargs -0r ruff check --quiet --no-cache
files '*.py' | xargs -0r ruff format --quiet --no-cache --diff
files '*.py' | xargs -0r mypy --strict --cache-dir "$UMCP_TOOLS/mypy-cache"
files '*.sh' .ci/run | xargs -0 shellcheck --external-sources
if files '*package-lock.json' | xargs -0 grep -l '"resolved"'; then
  die "a lock file names a registry: regenerate it with omit-lockfile-registry-resolved=true"
fi
echo "tsc, ruff, mypy and shellcheck found nothing"
