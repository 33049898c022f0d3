#!/usr/bin/env bash
# Installs all that the end-to-end tests run, on Debian 12. It needs root (or
# sudo), Node.js 26 for the Express app, and micromamba for the programs from
# conda-forge, which go to $E2E_HOME (default: ~/.cache/caddy-sessions-e2e).
# What is there already is left alone.
scripts=$(dirname "$0")/apps/scripts
# shellcheck source=apps/scripts/lib.sh
. "$scripts/lib.sh"

command -v micromamba >/dev/null || {
	echo "micromamba is not on PATH: see https://mamba.readthedocs.io" >&2
	exit 1
}

apt_install redis-server redis-sentinel faketime chromium prometheus wrk
conda_install redis-server redis-server=8
conda_install valkey-server valkey-server
for script in "$scripts"/*.sh; do
	[[ $script == */lib.sh ]] || "$script" install
done
