package doctor

import (
	"fmt"
	"os"
	goruntime "runtime"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/hutch-sandbox/hutch/internal/cgroup"
	"github.com/hutch-sandbox/hutch/internal/datadir"
	"github.com/hutch-sandbox/hutch/internal/jail"
	"github.com/hutch-sandbox/hutch/internal/runtime/microvm"
)

const (
	// A running sandbox takes the server about four descriptors, and each stream one more.
	minOpenFiles   = 256
	ampleOpenFiles = 4096

	ampleInotifyInstances = 128
	ampleInotifyWatches   = 8192
)

// Host checks the machine itself, in a few milliseconds. It wants neededBytes free in the data folder.
func Host(data datadir.Dir, neededBytes uint64) []Finding {
	mkfs, mkfsErr := microvm.FindMkfs()
	return []Finding{
		platform(), wsl(), privileges(),
		required("tun", microvm.CheckTun(), "/dev/net/tun works"),
		required("mkfs", mkfsErr, "%s", mkfs),
		required("jail", jail.CheckRights(), "can give each sandbox a user and a root of its own"),
		cgroups(), dataFolder(data), diskSpace(data, neededBytes), openFiles(), inotify(),
	}
}

func readSetting(path string) string {
	text, _ := os.ReadFile(path) // callers treat a missing setting as an empty one
	return strings.TrimSpace(string(text))
}

func kernelRelease() string { return readSetting("/proc/sys/kernel/osrelease") }

func kernelOlderThan(wantMajor, wantMinor int) (bool, error) {
	var major, minor int
	_, err := fmt.Sscanf(kernelRelease(), "%d.%d", &major, &minor)
	return err == nil && (major < wantMajor || major == wantMajor && minor < wantMinor), err
}

func platform() Finding {
	if goruntime.GOARCH != "amd64" {
		return Finding{"platform", Failure, "the guests are x86-64, and this host is " + goruntime.GOARCH, "serve from an x86-64 host, and give this hutch its --url"}
	}
	if older, err := kernelOlderThan(5, 4); err != nil {
		return Finding{"platform", Failure, "cannot read the kernel's version", "mount /proc"}
	} else if older {
		return Finding{"platform", Failure, "Linux " + kernelRelease() + " cannot wait on a pidfd", "upgrade to Linux 5.4 or later"}
	}
	return fine("platform", "Linux %s on x86-64", kernelRelease())
}

func wsl() Finding {
	switch release := kernelRelease(); {
	case strings.HasSuffix(release, "-Microsoft"):
		return Finding{"wsl", Failure, "this is WSL 1, which has no Linux kernel", "in Windows, run `wsl --set-version DISTRIBUTION 2`"}
	case !strings.Contains(release, "microsoft"):
		return fine("wsl", "not WSL")
	case microvm.CheckKVM() != nil:
		return Finding{"wsl", Warning, "this is WSL2, without KVM",
			`put nestedVirtualization=true under [wsl2] in %UserProfile%\.wslconfig, run ` +
				"`wsl --shutdown`, and then `modprobe kvm_intel` or `modprobe kvm_amd`"}
	default:
		return fine("wsl", "WSL2, with KVM")
	}
}

func privileges() Finding {
	if os.Geteuid() != 0 {
		return Finding{"privileges", Failure, "the server needs root, and this is user " + strconv.Itoa(os.Geteuid()),
			"run it with sudo. Clients need only HUTCH_URL and HUTCH_TOKEN"}
	}
	if err := microvm.CheckNamespaces(); err != nil {
		return problem("privileges", Failure, err.Error())
	}
	return fine("privileges", "root, and can make network namespaces")
}

func cgroups() Finding {
	version, err := cgroup.Check()
	if older, _ := kernelOlderThan(5, 7); older && version == 2 {
		return Finding{"cgroups", Failure, "Linux " + kernelRelease() + " cannot start a process in a cgroup of version 2",
			"upgrade to Linux 5.7 or later, or boot with systemd.unified_cgroup_hierarchy=0"}
	}
	return required("cgroups", err, "version %d, with cpu, memory and pids", version)
}

func openFiles() Finding {
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) // fails only for an unknown limit
	finding := fine("open-files", "the limit is %d", limit.Max)
	if limit.Max < ampleOpenFiles {
		finding.Status, finding.Fix = Warning, "raise it with `ulimit -n 65536`, or with LimitNOFILE=65536 in a systemd unit"
	}
	if limit.Max < minOpenFiles {
		finding.Status = Failure
	}
	return finding
}

func inotify() Finding {
	instances, _ := strconv.Atoi(readSetting("/proc/sys/fs/inotify/max_user_instances"))
	watches, _ := strconv.Atoi(readSetting("/proc/sys/fs/inotify/max_user_watches"))
	finding := fine("inotify", "the limits are %d instances and %d watches", instances, watches)
	if instances < ampleInotifyInstances || watches < ampleInotifyWatches {
		finding.Status = Warning
		finding.Fix = "run `sysctl fs.inotify.max_user_instances=1024 fs.inotify.max_user_watches=65536`"
	}
	return finding
}
