#!/bin/sh
# Prepares the data folder, and runs Python in a sandbox. It needs root.
set -eu
hutch=$(dirname "$0")/../bin/hutch
unset HUTCH_URL

"$hutch" setup

echo
echo "Checking this host:"
findings=$("$hutch" doctor) || {
	echo "$findings"
	exit 1
}
echo "$findings"
if echo "$findings" | grep -q '^ok  *kvm ' && ! echo "$findings" | grep -q '^ok  *firecracker '; then
	"$hutch" setup firecracker || echo "Going on with QEMU."
fi

echo
echo "Booting the template, which happens once."
"$hutch" run -- true

program='import os, platform
print("Python", platform.python_version(), "says hello from", platform.node())
print("guest kernel:", os.uname().release)'
echo
start=$(date +%s%N)
"$hutch" run -- python -c "$program"
end=$(date +%s%N)
echo "host kernel:  $(uname -r)"
echo "Creating the sandbox, running Python and deleting the sandbox took $(((end - start) / 1000000)) ms."
