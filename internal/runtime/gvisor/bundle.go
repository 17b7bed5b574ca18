package gvisor

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"strings"
	"sync"
	"syscall"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

const (
	agentName = "hutch-agent"
	specFile  = "run/config.json"
	// diskFolder holds the file behind a live guest's disk.
	diskFolder = "run/disk"
	// guestRoot is to a sandbox what the initramfs is to a VM: the agent leaves it for the template's image.
	guestRoot  = "run/root"
	guestFiles = guestRoot + wire.SavedFilesPath
)

// capabilities are those of root, and hold only within gVisor's kernel.
var capabilities = strings.Fields(`CAP_CHOWN CAP_DAC_OVERRIDE CAP_DAC_READ_SEARCH CAP_FOWNER CAP_FSETID CAP_KILL CAP_SETGID
	CAP_SETUID CAP_SETPCAP CAP_LINUX_IMMUTABLE CAP_NET_BIND_SERVICE CAP_NET_BROADCAST CAP_NET_ADMIN CAP_NET_RAW CAP_IPC_LOCK
	CAP_IPC_OWNER CAP_SYS_MODULE CAP_SYS_RAWIO CAP_SYS_CHROOT CAP_SYS_PTRACE CAP_SYS_PACCT CAP_SYS_ADMIN CAP_SYS_BOOT
	CAP_SYS_NICE CAP_SYS_RESOURCE CAP_SYS_TIME CAP_SYS_TTY_CONFIG CAP_MKNOD CAP_LEASE CAP_AUDIT_WRITE CAP_AUDIT_CONTROL
	CAP_SETFCAP CAP_MAC_OVERRIDE CAP_MAC_ADMIN CAP_SYSLOG CAP_WAKE_ALARM CAP_BLOCK_SUSPEND CAP_AUDIT_READ CAP_PERFMON CAP_BPF
	CAP_CHECKPOINT_RESTORE`)

func (s *sandbox) writeBundle(booting bool) error {
	err := errors.Join(os.Mkdir(s.path(diskFolder), 0o700), s.prepareVolumes())
	for _, name := range []string{"dev", "proc", "sys", "tmp", "image", "disk", "sandbox"} {
		err = errors.Join(err, os.MkdirAll(s.path(guestRoot, name), 0o755))
	}
	err = errors.Join(err, fsutil.Share(s.path(vmmFolder, agentName), s.path(guestRoot, agentName)))
	if booting && !s.probe {
		err = errors.Join(err, s.offerFiles())
	}
	spec, specErr := json.Marshal(s.spec())
	return errors.Join(err, specErr, os.WriteFile(s.path(specFile), spec, 0o600))
}

// offerFiles copies those that a snapshot has too, since gVisor keeps the file open, and may hold none that is not its own.
func (s *sandbox) offerFiles() error {
	var file syscall.Stat_t
	if err := syscall.Stat(s.path(filesFile), &file); err == nil && file.Nlink > 1 {
		return fsutil.Clone(s.path(filesFile), s.path(guestFiles))
	}
	return fsutil.Share(s.path(filesFile), s.path(guestFiles))
}

var argumentsDigest = sync.OnceValue(func() string {
	spec, _ := json.Marshal(new(sandbox).spec()) // only plain values
	return runtime.DigestArguments(append([]string{string(spec)}, runscFlags...)...)
})

// spec's mounts are part of the format: a checkpoint restores only with the same ones.
func (s *sandbox) spec() *specs.Spec {
	spec := &specs.Spec{
		Version: specs.Version,
		Root:    &specs.Root{Path: s.path(guestRoot), Readonly: true},
		Process: &specs.Process{
			Args:         []string{"/" + agentName},
			Env:          []string{wire.EnvChannel + "=" + wire.ChannelStdio},
			Cwd:          "/",
			Capabilities: &specs.LinuxCapabilities{Bounding: capabilities, Effective: capabilities, Permitted: capabilities},
			Rlimits: []specs.POSIXRlimit{
				// The guest would otherwise have runsc's own.
				{Type: "RLIMIT_NOFILE", Soft: 1 << 16, Hard: 1 << 20}, {Type: "RLIMIT_FSIZE", Soft: math.MaxUint64, Hard: math.MaxUint64},
			},
		},
		Linux: &specs.Linux{Namespaces: []specs.LinuxNamespace{{Type: specs.NetworkNamespace, Path: "/proc/self/ns/net"}}},
	}
	if s.probe {
		spec.Process.Env = append(spec.Process.Env, wire.EnvProbe+"=1")
		return spec
	}
	diskOptions := []string{"rw", "mode=755", fmt.Sprintf("size=%dm", s.size.DiskMiB)}
	spec.Mounts = []specs.Mount{
		{Destination: "/image", Type: "erofs", Source: s.path(rootFile), Options: []string{"ro"}},
		{Destination: "/disk", Type: "bind", Source: s.path(diskFolder), Options: diskOptions},
	}
	spec.Mounts = append(spec.Mounts, s.volumeMounts()...)
	// These turn the bind mount into a tmpfs whose pages are in a file in that folder, rather than in memory.
	spec.Annotations = map[string]string{
		"dev.gvisor.spec.mount.disk.source":  s.path(diskFolder),
		"dev.gvisor.spec.mount.disk.type":    "tmpfs",
		"dev.gvisor.spec.mount.disk.share":   "container",
		"dev.gvisor.spec.mount.disk.options": strings.Join(diskOptions, ","),
	}
	return spec
}
