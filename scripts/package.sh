#!/bin/bash
# Usage: package.sh install BIN DESTDIR PREFIX | uninstall DESTDIR PREFIX | dist BIN ARCH_BIN ARCH OUT | image BIN DATA OUT [NAME [ROOT]]
# BIN has the programs for this machine, and ARCH_BIN those to pack. Paths start at the checkout.
set -euo pipefail
cd "$(dirname "$0")/.."
umask 022
export LC_ALL=C TZ=UTC
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
export SOURCE_DATE_EPOCH
: "${GZIP_LEVEL:=6}"

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# All that an installation has below its prefix.
OWNED=(
	bin/hutch libexec/hutch lib/systemd/system/hutch{,-node,-replica}.service lib/sysusers.d/hutch.conf
	share/doc/hutch 'share/man/man1/hutch.1.gz' 'share/man/man1/hutch-*.1.gz'
	share/bash-completion/completions/hutch share/zsh/site-functions/_hutch share/fish/vendor_completions.d/hutch.fish
)

put() { install -D -m "${2:-644}" /dev/stdin "$1"; }

# The licences of Go, of xterm.js and of the modules that are linked in, which ask to go with every copy.
third_party() {
	{
		echo "Go $(go env GOROOT)"
		echo "xterm.js internal/console/web/vendor"
		CGO_ENABLED=0 go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Dir}}{{end}}{{end}}' ./cmd/... | sort -u
	} | while read -r module folder; do
		for file in "$folder"/{LICENSE,LICENCE,COPYING,NOTICE}*; do
			[ ! -f "$file" ] || printf '==== %s: %s\n\n%s\n\n' "$module" "${file##*/}" "$(cat "$file")"
		done
	done
}

# Fills $work/prefix, but for the units, which have to be told their prefix.
stage() {
	local hutch=$1/hutch programs=$2 to=$work/prefix
	# hutch finds its helpers beside the file that the link leads to.
	install -D -m 755 -t "$to/libexec/hutch" "$programs"/{hutch,hutch-agent,hutch-runsc}
	mkdir -p "$to/bin" "$to/share/man/man1"
	ln -s ../libexec/hutch/hutch "$to/bin/hutch"
	"$hutch" completion bash | put "$to/share/bash-completion/completions/hutch"
	"$hutch" completion zsh | put "$to/share/zsh/site-functions/_hutch"
	"$hutch" completion fish | put "$to/share/fish/vendor_completions.d/hutch.fish"
	CGO_ENABLED=0 go run -trimpath ./tools/manual -man "$to/share/man/man1"
	gzip -9n "$to"/share/man/man1/*
	install -D -m 644 -t "$to/share/doc/hutch" LICENSE packaging/hutch.toml
	third_party | gzip -9n >"$to/share/doc/hutch/THIRD-PARTY.gz"
}

write_units() {
	local file unit
	for file in packaging/*.service; do
		unit=$(cat "$file")
		echo "${unit//@PREFIX@/"$1"}" | put "$work/prefix/lib/systemd/system/${file##*/}"
	done
	put "$work/prefix/lib/sysusers.d/hutch.conf" <packaging/hutch.sysusers
}

check_prefix() {
	if [[ ! $1 =~ ^/[A-Za-z0-9._+/-]*$ ]]; then
		echo "PREFIX goes into the unit, and so must be absolute, and have only letters, digits and ._+-/" >&2
		exit 1
	fi
}

do_uninstall() {
	local pattern
	check_prefix "$2"
	for pattern in "${OWNED[@]}"; do
		# shellcheck disable=SC2086 # it is a pattern
		rm -rf "$1${2:?}"/$pattern
	done
}

do_install() {
	local destdir=$2 prefix=$3 file
	check_prefix "$prefix"
	stage "$1" "$1"
	write_units "$prefix"
	# By a rename, since a running server may start a helper at any moment.
	(cd "$work/prefix" && find . ! -type d) | while read -r file; do
		mkdir -p "$destdir$prefix/${file%/*}"
		cp -P --preserve=mode "$work/prefix/$file" "$destdir$prefix/$file.new"
		mv -fT "$destdir$prefix/$file.new" "$destdir$prefix/$file"
	done
	if [ -e "$destdir/etc/hutch/hutch.toml" ]; then
		echo "Keeping $destdir/etc/hutch/hutch.toml"
	elif [ -n "$destdir" ] || [ -w /etc ]; then
		put "$destdir/etc/hutch/hutch.toml" 640 <packaging/hutch.toml
	fi
}

pack_tarball() {
	write_units /usr/local
	tar -C "$work" --transform "s,^prefix,$1,S" --sort=name --owner=0 --group=0 --numeric-owner --mtime="@$SOURCE_DATE_EPOCH" \
		--format=gnu -c prefix | gzip -n "-$GZIP_LEVEL" >"$work/out/$1.tar.gz"
}

pack_deb() {
	local version=$1 arch=$2 root=$work/deb doc=$work/deb/usr/share/doc/hutch size
	write_units /usr
	mkdir "$root"
	mv "$work/prefix" "$root/usr"
	mv "$root"/usr/share/zsh/{site-functions,vendor-completions}
	# Debian keeps one copy of each common licence.
	ln -sf ../../common-licenses/Apache-2.0 "$doc/LICENSE"
	rm "$doc/hutch.toml"
	put "$root/etc/hutch/hutch.toml" 640 <packaging/hutch.toml
	put "$doc/copyright" <packaging/deb/copyright
	put "$root/usr/share/lintian/overrides/hutch" <packaging/deb/lintian-overrides
	printf 'hutch (%s) unstable; urgency=medium\n\n  * The changes are in the history of the source.\n\n -- %s  %s\n' "$version" \
		"$(sed -n 's/^Maintainer: //p' packaging/deb/control)" "$(date -R -d "@$SOURCE_DATE_EPOCH")" | gzip -9n >"$doc/changelog.gz"
	# du would depend on the file system.
	size=$(find "$root" -type f -printf '%s\n' | awk '{ kib += int(($1 + 1023) / 1024) } END { print kib }')
	(cd "$root" && find usr -type f | sort | xargs md5sum) | put "$root/DEBIAN/md5sums"
	echo /etc/hutch/hutch.toml >"$root/DEBIAN/conffiles"
	sed "s/@VERSION@/$version/; s/@ARCH@/$arch/; s/@SIZE@/$size/" packaging/deb/control >"$root/DEBIAN/control"
	if [ "$arch" = arm64 ]; then
		sed -i '/^Depends:/d; s/^Recommends:.*/Recommends: ca-certificates/' "$root/DEBIAN/control"
		cat packaging/deb/control-arm64 >>"$root/DEBIAN/control"
		rm -r "$root/usr/lib"
	else
		install -m 755 packaging/deb/{postinst,prerm,postrm} "$root/DEBIAN"
	fi
	find "$root" -exec touch -h -d "@$SOURCE_DATE_EPOCH" {} +
	dpkg-deb --root-owner-group -Zgzip "-z$GZIP_LEVEL" --build "$root" "$work/out/hutch_${version}_$arch.deb" >/dev/null
}

version_of() {
	local version
	version=$("$1/hutch" version | sed -n 's/^version  *v\{0,1\}//p')
	[[ $version = [0-9]* ]] || version=0.0.0-$version
	echo "$version"
}

do_dist() {
	local arch=$3 out=$4 version name
	version=$(version_of "$1")
	name=hutch-$version-linux-${arch/arm64/arm64-untested}
	stage "$1" "$2"
	mkdir -p "$work/out" "$out"
	pack_tarball "$name"
	# To dpkg, what follows a tilde comes before the release.
	pack_deb "${version//-/\~}" "$arch"
	mv "$work"/out/* "$out"
	(cd "$out" && sha256sum hutch*.tar.gz hutch*.deb | tee SHA256SUMS)
}

do_image() {
	local data=$2 out=$3 name=${4:-} root=${5:-}
	# A tag can have no plus sign.
	[ -n "$name" ] || name=localhost/hutch:$(version_of "$1" | tr + -)
	stage "$1" "$1"
	mkdir -p "$work/files" "$out"
	mv "$work/prefix" "$work/files/usr"
	put "$work/files/usr/share/hutch/copy-data" 755 <packaging/image/copy-data
	CGO_ENABLED=0 go build -trimpath -o "$work/image" ./tools/image
	scripts/as-root.sh "$work/image" -data "$data" -files "$work/files" -name "$name" -root "$root" >"$work/image.tar"
	mv "$work/image.tar" "$out/hutch-image.tar"
	echo "$out/hutch-image.tar has $name"
}

"do_$1" "${@:2}"
