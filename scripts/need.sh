#!/bin/sh
# Usage: need.sh go|guests|race|packages|baselines|linters|console|browser|sdks|promtool|postgresql|seaweedfs|kubernetes|earlier...
# Installs what a job lacks, and says so. Packages come from apt; everything else goes into .cache/.
set -eu
cd "$(dirname "$0")/.."

GOLANGCI_LINT=2.12.2
RUFF=0.17.8
MYPY=2.5.0
NODE=22.19.0
NODE_SHA256=d36e56998220085782c0ca965f9d51b7726335aed2f5fc7321c6c0ad233aa96d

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

# E2B's SDK loads an ES module with require, which Node can do from 20.19 and 22.12 on. Debian 12 has Node 18.
node_will_do() { [ "$(node -p process.features.require_module 2>/dev/null)" = true ]; }

apt_has_node() {
	offered=$(LC_ALL=C apt-cache policy nodejs 2>/dev/null | sed -n 's/^ *Candidate: \([0-9]\)/\1/p')
	[ -n "$offered" ] && dpkg --compare-versions "$offered" ge 20.19
}

download_node() {
	need_programs curl:curl
	mkdir -p "$tools/node"
	archive=$tools/node/archive.tar.gz
	curl -fsSL --connect-timeout 20 -o "$archive" "https://nodejs.org/dist/v$NODE/node-v$NODE-linux-x64.tar.gz" &&
		echo "$NODE_SHA256  $archive" | sha256sum --check --quiet &&
		tar -xzf "$archive" -C "$tools/node" --strip-components 1 --no-same-owner &&
		rm "$archive"
}

need_node() {
	PATH=$tools/bin:$PATH
	if ! has node && apt_has_node; then
		install_packages nodejs
	fi
	if node_will_do; then
		need_programs npm:npm
		return
	fi
	echo "Installing Node ${NODE%%.*} into .cache/tools/node, since this machine has none that is new enough" >&2
	rm -rf "$tools/node"
	if { has micromamba && micromamba create -qy -p "$tools/node" -c conda-forge "nodejs=${NODE%%.*}" >/dev/null; } || download_node; then
		mkdir -p "$tools/bin"
		ln -sf ../node/bin/node ../node/bin/npm "$tools/bin"
		hash -r
	fi
	if ! node_will_do; then
		echo "The tests need Node $NODE or later, with npm, and it could not be fetched: install it, and put it first on PATH." >&2
		exit 1
	fi
}

# Debian 12 has it in the server's package, which would start a service if it were installed.
need_promtool() {
	if has promtool || [ -x "$tools/bin/promtool" ]; then
		return
	fi
	has apt-get || install_packages promtool
	echo "Unpacking promtool into .cache/tools" >&2
	scripts/as-root.sh apt-get update -qq
	unpacked=$(mktemp -d)
	(cd "$unpacked" && { apt-get download -qq promtool || apt-get download -qq prometheus; } 2>/dev/null && dpkg-deb -x ./*.deb .)
	install -D "$unpacked/usr/bin/promtool" "$tools/bin/promtool"
	rm -rf "$unpacked"
}

# The tests start servers of their own, so the package must not make the system's.
need_postgresql() {
	for program in /usr/lib/postgresql/*/bin/postgres postgres; do
		! has "$program" || return 0
	done
	has apt-get || install_packages postgresql
	setting=/etc/postgresql-common/createcluster.d/hutch-tests.conf
	echo 'create_main_cluster = false' | scripts/as-root.sh install -D -m 644 /dev/stdin "$setting"
	trap 'scripts/as-root.sh rm -f "$setting"' EXIT
	install_packages postgresql
}

# Debian has no S3 server.
need_seaweedfs() {
	if has weed || [ -x "$tools/bin/weed" ]; then
		return
	fi
	rm -rf "$tools/seaweedfs"
	if has micromamba && micromamba create -qy -p "$tools/seaweedfs" -c conda-forge seaweedfs >/dev/null; then
		echo "Installed SeaweedFS into .cache/tools/seaweedfs" >&2
		mkdir -p "$tools/bin"
		ln -sf ../seaweedfs/bin/weed "$tools/bin"
	else
		echo "S3 WILL NOT BE TESTED: put SeaweedFS's weed on PATH, or micromamba, which can install it." >&2
	fi
}

# Debian has neither Helm nor Kubernetes' server.
need_kubernetes() {
	need_programs curl:curl
	if (PATH=$tools/bin:$PATH && has helm && has kube-apiserver && has etcd); then
		return
	fi
	rm -rf "$tools/kubernetes"
	if has micromamba && micromamba create -qy -p "$tools/kubernetes" -c conda-forge kubernetes-helm=4 kubernetes-server=1.34 etcd >/dev/null; then
		echo "Installed Helm, kube-apiserver and etcd into .cache/tools/kubernetes" >&2
		mkdir -p "$tools/bin"
		ln -sf ../kubernetes/bin/helm ../kubernetes/bin/kube-apiserver ../kubernetes/bin/etcd "$tools/bin"
	else
		echo "THE CHART WILL NOT BE TESTED: put helm, kube-apiserver and etcd on PATH, or micromamba, which can install them." >&2
	fi
}

need_earlier() {
	while read -r commit; do
		built=$tools/earlier/$commit
		if [ ! -d "$built" ] && git cat-file -e "$commit" 2>/dev/null; then
			echo "Building $commit into .cache/tools/earlier" >&2
			source=$(mktemp -d)
			git archive "$commit" | tar -x -C "$source"
			CGO_ENABLED=0 go -C "$source" build -trimpath -o "$built.new/" ./cmd/...
			mv "$built.new" "$built"
			rm -rf "$source"
		fi
	done <test/e2e/testdata/earlier-builds
}

need_sdks() {
	need_node
	need_programs python3:python3 curl:curl
	if ! cmp -s test/sdk/requirements.txt "$tools/sdks/requirements.txt"; then
		python3 -c 'import ensurepip' 2>/dev/null || install_packages python3-venv
		echo "Installing the Python SDKs into .cache/tools/sdks" >&2
		python3 -m venv "$tools/sdks"
		"$tools/sdks/bin/pip" install --quiet --disable-pip-version-check -r test/sdk/requirements.txt
		cp test/sdk/requirements.txt "$tools/sdks"
	fi
	need_node_modules test/sdk js
}

# Takes a folder, two deep, that has a package.json, and a name in .cache/tools.
need_node_modules() {
	if ! cmp -s "$1/package.json" "$tools/$2/installed.json"; then
		echo "Installing the packages of $1 into .cache/tools/$2" >&2
		mkdir -p "$tools/$2"
		cp "$1/package.json" "$tools/$2"
		npm install --prefix "$tools/$2" --loglevel error --no-audit --no-fund --ignore-scripts --include dev
		cp "$1/package.json" "$tools/$2/installed.json"
	fi
	ln -sfn "../../.cache/tools/$2/node_modules" "$1/node_modules"
}

need_console() {
	need_node
	need_node_modules internal/console console
}

need_browser() {
	has chromium || has chromium-browser || has google-chrome || install_packages chromium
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
		echo "Installing golangci-lint $GOLANGCI_LINT into .cache/tools, which takes a few minutes without micromamba" >&2
		rm -rf "$tools/golangci" "$tools/bin/golangci-lint"
		if has micromamba && micromamba create -qy -p "$tools/golangci" -c conda-forge "golangci-lint=$GOLANGCI_LINT" >/dev/null; then
			ln -s ../golangci/bin/golangci-lint "$tools/bin"
		else
			GOBIN=$tools/bin CGO_ENABLED=0 go install -trimpath "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$GOLANGCI_LINT"
		fi
	fi
}

for job; do
	"need_$job"
done
