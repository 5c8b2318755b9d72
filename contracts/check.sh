#!/bin/sh
# Every check on the contracts. Needs Node and Python 3.11, and installs the rest under this folder.
set -eu
cd "$(dirname "$0")"
./install.sh
. ./env.sh

slither_version=0.11.6
if [ ! -e ".venv/slither-$slither_version" ]; then
  python3 -m venv --clear .venv
  .venv/bin/pip install --quiet --disable-pip-version-check "slither-analyzer==$slither_version"
  touch ".venv/slither-$slither_version"
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# forge exits 0 when it finds no test to run.
run_tests() {
  forge test "$@" >"$scratch/log" 2>&1 || { cat "$scratch/log"; return 1; }
  grep -E ': [1-9][0-9]* tests passed, 0 failed, 0 skipped' "$scratch/log" || { cat "$scratch/log"; return 1; }
}

echo "== format and lint"
forge fmt --check src practice test
# Linting caches output without bytecode, in which a later `forge test` would find no tests.
FOUNDRY_OUT="$scratch/out" FOUNDRY_CACHE_PATH="$scratch/cache" forge lint src practice test --deny warnings

echo "== artifacts"
./artifacts.sh --check

echo "== tests"
run_tests --deny warnings --no-match-contract 'GasTest$'

echo "== gas"
run_tests --isolate --match-contract 'GasTest$' --gas-snapshot-check true --gas-snapshot-emit false

echo "== slither"
# It reads the release build that the artifacts were just compared with.
FOUNDRY_PROFILE=release .venv/bin/slither . --foundry-ignore-compile --foundry-out-directory release/out \
  --filter-paths node_modules --exclude-informational --exclude-optimization --fail-medium
