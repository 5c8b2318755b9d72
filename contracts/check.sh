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

echo "== format and lint"
forge fmt --check src practice test
forge lint src practice test --deny warnings

echo "== artifacts"
./artifacts.sh --check

echo "== tests"
forge test --deny warnings --no-match-contract '^GasTest$'

echo "== gas"
# A filter that matches nothing exits 0, so make sure that this one finds the targets.
forge test --list --match-contract '^GasTest$' | grep is_within_its_target >/dev/null
forge test --isolate --match-contract '^GasTest$' --gas-snapshot-check true --gas-snapshot-emit false

echo "== slither"
# It reads the release build that the artifacts were just compared with.
FOUNDRY_PROFILE=release .venv/bin/slither . --foundry-ignore-compile --foundry-out-directory release/out \
  --filter-paths node_modules --exclude-informational --exclude-optimization --fail-medium
