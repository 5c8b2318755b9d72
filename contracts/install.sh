#!/bin/sh
# Installs forge, anvil, solc and the Solidity libraries under node_modules, unless they are current.
# Safe to run from several tests at once where flock(1) exists.
set -eu
cd "$(dirname "$0")"

installed=node_modules/.installed-lock.json
cmp -s package-lock.json "$installed" && exit 0

if command -v flock >/dev/null; then
  exec 9<package.json
  flock 9
  cmp -s package-lock.json "$installed" && exit 0
fi
npm ci --ignore-scripts --no-audit --no-fund --loglevel=error
cp package-lock.json "$installed"
