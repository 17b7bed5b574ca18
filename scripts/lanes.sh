#!/bin/bash
# Usage: lanes.sh LANES SUMMARY <JOBS
# Runs each line of JOBS, which prints what `go test -json` does, in the first lane that is free. Each lane has its own SUMMARY.
set -uo pipefail

lanes=$1 summary=$2
mapfile -t jobs
if ! [ "$lanes" -gt 0 ] || [ ${#jobs[@]} = 0 ]; then
	echo "lanes.sh needs a lane, and a job" >&2
	exit 2
fi
taken=$(mktemp -d) || exit
trap 'rm -rf "$taken"' EXIT

# Its first job is its own, since a summary of nothing fails.
lane() {
	local i failed=0
	for i in "${!jobs[@]}"; do
		if ((i == $1)) || { ((i >= lanes)) && mkdir "$taken/$i" 2>/dev/null; }; then
			bash -c "${jobs[i]}" </dev/null || failed=1
		fi
	done
	return "$failed"
}

running=()
for ((n = 0; n < lanes && n < ${#jobs[@]}; n++)); do
	# A shell's background jobs would ignore these signals, and so would every program under test.
	(trap - INT QUIT && lane "$n" | "$summary") &
	running+=($!)
done
failed=0
for id in "${running[@]}"; do
	wait "$id" || failed=1
done
# A lane that could not take a job has passed it over in silence.
for ((i = lanes; i < ${#jobs[@]}; i++)); do
	[ -d "$taken/$i" ] || { echo "NOT RUN: ${jobs[i]}" >&2 && failed=1; }
done
exit "$failed"
