#!/bin/sh
# Rewrites crates/odw-chain/artifacts from the source. With --check, fails if they differ instead.
set -eu
cd "$(dirname "$0")"
./install.sh
. ./env.sh
rm -rf release
FOUNDRY_PROFILE=release forge build src practice --deny warnings
node tools/artifacts.js "$@"
