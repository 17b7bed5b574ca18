#!/bin/sh
# Usage: as-root.sh [NAME=VALUE...] PROGRAM [ARGUMENT...]
# Runs a program as root, with the caller's PATH, proxies and HUTCH_ variables.
set -eu

if [ "$(id -u)" = 0 ]; then
	exec env "$@"
fi
if ! command -v sudo >/dev/null; then
	echo "This step needs root, and there is no sudo: run make as root." >&2
	exit 1
fi
for name in $(env | grep -Eo '^(HUTCH_[A-Z_]+|RAPID_SEED|https?_proxy|no_proxy)=' | tr -d =); do
	set -- "$name=$(printenv "$name")" "$@"
done
exec sudo env "PATH=$PATH:/usr/sbin:/sbin" "$@"
