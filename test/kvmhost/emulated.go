package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/datadir"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/guest"
	"github.com/hutch-sandbox/hutch/internal/image"
	"github.com/hutch-sandbox/hutch/internal/jail"
	"github.com/hutch-sandbox/hutch/internal/kernel"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/runtime/microvm"
	"github.com/hutch-sandbox/hutch/internal/runtime/qemu"
	"github.com/hutch-sandbox/hutch/internal/testhost"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

const (
	insideArgument = "inside"
	hostTimeout    = time.Hour

	// The emulated host is a sandbox, and gets the tests on its first volume. The volume's libs/ has what the programs
	// load and the template lacks.
	volumeFile   = "volume0.img"
	volumeSize   = "16G"
	insideScript = "mount /dev/vdc /mnt; for lib in /mnt/libs/*; do [ ! -e $lib ] || cp -n $lib /usr/lib/x86_64-linux-gnu; done; " +
		"exec /mnt/bin/kvmhost " + insideArgument
)

var (
	hostSize    = runtime.Size{VCPU: 1, MemoryMiB: 3072, DiskMiB: 1024}
	libraryPath = regexp.MustCompile(`=> (/\S+)`)
)

func inEmulatedHost(ctx context.Context, data datadir.Dir, firecracker string) error {
	ctx, cancel := context.WithTimeout(ctx, hostTimeout)
	defer cancel()
	templates := image.NewStore(data.Templates())
	template, err := templates.Resolve(apiv1.DefaultTemplate)
	if err != nil {
		return err
	}
	rootImage, err := templates.RootImage(ctx, template)
	if err != nil {
		return err
	}
	rt := microvm.New(&qemu.Driver{Emulated: true, Nested: true}, data, testhost.Program("hutch-agent"), jail.DefaultUsers)
	dir := filepath.Join(data.Sandboxes(), "kvm-host")
	if err := errors.Join(os.MkdirAll(dir, 0o700), rt.Format(ctx, dir, hostSize, rootImage)); err != nil {
		return err
	}
	if err := fillVolume(ctx, filepath.Join(dir, volumeFile), data, firecracker); err != nil {
		return err
	}
	machine, err := rt.Boot(ctx, dir)
	if err != nil {
		return err
	}
	defer machine.Kill()
	return runInside(ctx, machine)
}

func runInside(ctx context.Context, machine runtime.Machine) error {
	agent, err := guest.Connect(ctx, machine)
	if err != nil {
		return err
	}
	defer agent.Close()
	command := wire.Command{ID: "tests", Argv: []string{"sh", "-ec", insideScript}, Env: map[string]string{
		testhost.EnvData: "/mnt/data", testhost.EnvBin: "/mnt/bin", "PATH": "/mnt/bin:/usr/sbin:/usr/bin:/sbin:/bin",
		"HUTCH_PROBE_TIMEOUT": "3m",
	}}
	if err := errors.Join(agent.Configure(ctx, "kvm-host"), agent.Start(ctx, command)); err != nil {
		return err
	}
	exit, err := agent.Drain(ctx, command.ID, func(e guest.Event) { _, _ = os.Stdout.Write(e.Data) })
	if err == nil && (exit.Code != 0 || exit.Signal != 0) {
		err = errors.New("the tests failed in the emulated host")
	}
	return err
}

func fillVolume(ctx context.Context, volume string, data datadir.Dir, firecracker string) error {
	mkfs, err := microvm.FindMkfs()
	if err != nil {
		return err
	}
	mkfsErofs, err := exec.LookPath("mkfs.erofs")
	if err != nil {
		return err
	}
	staging := filepath.Join(string(data), "volume")
	for _, folder := range []string{"bin", "libs", "modules", "data"} {
		err = errors.Join(err, os.MkdirAll(filepath.Join(staging, folder), 0o700))
	}
	files := map[string]string{
		"bin/firecracker": firecracker, "bin/mkfs.ext4": mkfs, "bin/mkfs.erofs": mkfsErofs, "bin/kvmhost": besideSelf("kvmhost"),
		"bin/hutch": testhost.Program("hutch"), "bin/hutch-agent": testhost.Program("hutch-agent"),
		"bin/hutch-runsc": testhost.Program("hutch-runsc"),
	}
	for _, suite := range suites {
		files["bin/"+suite[0]] = besideSelf(suite[0])
	}
	listing, _ := exec.CommandContext(ctx, "ldd", firecracker, mkfs, mkfsErofs).Output() // it fails on a static program
	for _, match := range libraryPath.FindAllStringSubmatch(string(listing), -1) {
		files["libs/"+filepath.Base(match[1])] = match[1]
	}
	for name, source := range files {
		err = errors.Join(err, fsutil.Clone(source, filepath.Join(staging, name)))
	}
	inner := datadir.Dir(filepath.Join(staging, "data"))
	if err := errors.Join(err, writeModules(data, filepath.Join(staging, "modules")),
		testhost.Share(data.Kernels(), inner.Kernels()), testhost.Share(data.Templates(), inner.Templates())); err != nil {
		return err
	}
	// Without features that a guest's kernel may be too old for.
	if output, err := exec.CommandContext(ctx, mkfs, "-q", "-F", "-O", "^has_journal,^metadata_csum", "-d", staging, volume, volumeSize).
		CombinedOutput(); err != nil {
		return fmt.Errorf("mkfs.ext4: %w: %s", err, output)
	}
	return os.RemoveAll(staging)
}

func writeModules(data datadir.Dir, folder string) error {
	guestKernel, err := kernel.NewStore(data.Kernels()).Current()
	if err != nil {
		return err
	}
	modules, err := guestKernel.Modules("kvm_amd", "tun", "veth")
	for i, module := range modules {
		err = errors.Join(err, os.WriteFile(filepath.Join(folder, fmt.Sprintf("%03d-%s", i, module.Name)), module.Data, 0o600))
	}
	return err
}

func fromInside(ctx context.Context) error {
	modules, _ := filepath.Glob("/mnt/modules/*")
	for _, path := range modules {
		code, err := os.ReadFile(path)
		if err == nil {
			err = unix.InitModule(code, "")
		}
		if err != nil && !errors.Is(err, unix.EEXIST) {
			return fmt.Errorf("load %s: %w", path, err)
		}
	}
	return runSuites(ctx, besideSelf("firecracker"))
}
