#!/bin/sh
# Rewrites crates/odw-chain/artifacts from the source. With --check, fails if they differ instead.
set -eu
cd "$(dirname "$0")"
./install.sh
. ./env.sh
forge build src practice
node tools/artifacts.js "$@"
