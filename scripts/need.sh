#!/bin/sh
# Usage: need.sh go|guests|race|packages|baselines|linters|sdks...
# Installs what a job lacks, and says so. Packages come from apt; everything else goes into .cache/.
set -eu
cd "$(dirname "$0")/.."

GOLANGCI_LINT=2.15.0
RUFF=0.17.8
MYPY=2.5.0

PATH=$PATH:/usr/sbin:/sbin
tools=$PWD/.cache/tools

has() { command -v "$1" >/dev/null; }

install_packages() {
	if ! has apt-get; then
		echo "Please install your distribution's equivalents of: $*" >&2
		exit 1
	fi
	echo "Installing with apt: $*" >&2
	scripts/as-root.sh apt-get update -qq
	scripts/as-root.sh DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$@" >/dev/null
}

# Takes pairs of PROGRAM:PACKAGE.
need_programs() {
	for pair; do
		shift
		has "${pair%:*}" || set -- "$@" "${pair#*:}"
	done
	[ $# = 0 ] || install_packages "$@"
}

# Any Go, however old, can fetch the one that go.mod names, and checks it against the checksum database.
need_go() {
	wanted=$(sed -n 's/^go //p' go.mod)
	has go || install_packages golang-go ca-certificates
	found=$(cd / && go env GOVERSION | sed 's/^go//; s/ .*//')
	if printf '%s\n' "$wanted" "$found" | sort -C -V; then
		return
	fi
	echo "Installing Go $wanted into .cache/go" >&2
	toolchain=golang.org/toolchain@v0.0.1-go$wanted.linux-amd64
	(cd / && go mod download "$toolchain")
	mkdir -p .cache
	rm -rf .cache/go.new
	cp -R "$(cd / && go env GOMODCACHE)/$toolchain" .cache/go.new
	chmod -R u+w .cache/go.new
	chmod -R +x .cache/go.new/bin .cache/go.new/pkg/tool
	# A module cannot hold other modules' go.mod files, so they come under another name.
	find .cache/go.new -name _go.mod -exec sh -c 'cp "$1" "${1%_go.mod}go.mod"' - {} \;
	rm -rf .cache/go
	mv .cache/go.new .cache/go
}

need_guests() {
	set -- qemu-system-x86_64:qemu-system-x86 mkfs.ext4:e2fsprogs mkfs.erofs:erofs-utils
	if has apt-get; then
		set -- "$@" mmdebstrap:mmdebstrap
	fi
	need_programs "$@"
}

need_race() {
	need_programs gcc:gcc python3:python3 setpriv:util-linux ip:iproute2 git:git
	[ -e /usr/include/stdlib.h ] || install_packages libc6-dev
}

need_packages() {
	need_programs dpkg-deb:dpkg
}

need_baselines() {
	need_programs runc:runc slirp4netns:slirp4netns curl:curl
}

need_sdks() {
	need_programs python3:python3 node:nodejs npm:npm curl:curl
	if ! cmp -s test/sdk/requirements.txt "$tools/sdks/requirements.txt"; then
		python3 -c 'import ensurepip' 2>/dev/null || install_packages python3-venv
		echo "Installing the Python SDKs into .cache/tools/sdks" >&2
		python3 -m venv "$tools/sdks"
		"$tools/sdks/bin/pip" install --quiet --disable-pip-version-check -r test/sdk/requirements.txt
		cp test/sdk/requirements.txt "$tools/sdks"
	fi
	if ! cmp -s test/sdk/package.json "$tools/js/installed.json"; then
		echo "Installing the JavaScript SDKs into .cache/tools/js" >&2
		mkdir -p "$tools/js"
		cp test/sdk/package.json "$tools/js"
		npm install --prefix "$tools/js" --loglevel error --no-audit --no-fund --ignore-scripts
		cp test/sdk/package.json "$tools/js/installed.json"
	fi
	ln -sfn ../../.cache/tools/js/node_modules test/sdk/node_modules
}

need_linters() {
	need_programs shellcheck:shellcheck python3:python3
	if [ "$(cat "$tools/python-versions" 2>/dev/null)" != "$RUFF $MYPY" ]; then
		python3 -c 'import ensurepip' 2>/dev/null || install_packages python3-venv
		echo "Installing ruff $RUFF and mypy $MYPY into .cache/tools" >&2
		python3 -m venv "$tools/python"
		"$tools/python/bin/pip" install --quiet --disable-pip-version-check "ruff==$RUFF" "mypy==$MYPY"
		mkdir -p "$tools/bin"
		ln -sf ../python/bin/ruff ../python/bin/mypy "$tools/bin"
		echo "$RUFF $MYPY" >"$tools/python-versions"
	fi
	if [ "$(golangci-lint version --short 2>/dev/null)" != "$GOLANGCI_LINT" ]; then
		echo "Installing golangci-lint $GOLANGCI_LINT into .cache/tools, which takes a few minutes" >&2
		GOBIN=$tools/bin CGO_ENABLED=0 go install "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$GOLANGCI_LINT"
	fi
}

for job; do
	"need_$job"
done
