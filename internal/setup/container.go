package setup

import (
	"context"
	"os"
	"path/filepath"
	"strings"
)

// containerPackages are what a node runs, and curl for the chart's job. There is no apt.
var containerPackages = []string{"ca-certificates", "curl", "e2fsprogs", "erofs-utils", "qemu-system-x86"}

// ContainerUser is the account of a container that needs no root.
const ContainerUser = "65532"

// containerHook leaves nothing of the host: its package sources, proxies, credentials or names.
const containerHook = `set -e
	chroot "$1" groupadd --gid ` + ContainerUser + ` hutch
	chroot "$1" useradd --no-log-init --uid ` + ContainerUser + ` --gid hutch --home-dir /var/lib/hutch --shell /usr/sbin/nologin hutch
	chroot "$1" install -d -m 700 -o hutch -g hutch /var/lib/hutch
	cd "$1"
	rm -f etc/apt/apt.conf.d/99mmdebstrap etc/apt/sources.list etc/apt/sources.list.d/* var/lib/apt/lists/*_* \
		etc/hostname etc/hosts etc/resolv.conf etc/machine-id var/cache/debconf/*-old`

// ContainerRoot writes the tar of a root file system for hutch's own container image, from the same sources as the template's.
// The data folder lends only its lock and room to work in.
func ContainerRoot(ctx context.Context, o Options, archive string) error {
	return withJob(ctx, o, func(j *job) error {
		if err := j.prepareApt(ctx); err != nil {
			return err
		}
		options := filepath.Join(j.work, "dpkg.cfg")
		if err := os.WriteFile(options, []byte(dpkgOptions), 0o600); err != nil {
			return err
		}
		j.progress.say("image: installing %s", strings.Join(containerPackages, ", "))
		_, err := command{
			args: []string{
				"mmdebstrap", "--mode=root", "--variant=essential", "--architectures=amd64", "--format=tar", "--skip=update",
				"--include=passwd," + strings.Join(containerPackages, ","), "--aptopt=" + j.apt.path(aptNetwork), "--dpkgopt=" + options,
				`--setup-hook=cp "$WORK"/apt/lists/*_* "$1/var/lib/apt/lists"`, "--customize-hook=" + containerHook,
				j.apt.suite, archive, j.apt.path(aptSources),
			},
			dir: j.work,
			env: []string{"WORK=" + j.work, "TMPDIR=" + j.work},
		}.run(ctx)
		return err
	})
}
