// Package qemu drives QEMU's microvm machine, on KVM or emulated.
package qemu

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/runtime/microvm"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

// Name is the runtime's name, with or without KVM.
const Name = "qemu"

// blankMemory is what a booted guest maps, so that it is saved just as a restored one is.
const blankMemory = microvm.ScratchMemory

// Driver is a microvm.Driver.
type Driver struct {
	// Program is a path, or a name on PATH. Empty means qemu-system-x86_64.
	Program string
	// Emulated does without KVM.
	Emulated bool
	// Nested gives an emulated guest AMD's virtualization, so that it can be a KVM host.
	Nested bool

	mu       sync.Mutex
	firmware map[string][]string // the folders that each program searches
}

// Kind implements microvm.Driver.
func (d *Driver) Kind() runtime.Kind {
	if d.Emulated {
		return runtime.Kind{Name: Name, Isolation: runtime.IsolationEmulatedVM}
	}
	return runtime.Kind{Name: Name, Isolation: runtime.IsolationVM}
}

// Boot implements microvm.Driver.
func (d *Driver) Boot(ctx context.Context, vm *microvm.VM, kernelArgs []string) error {
	if err := fsutil.CreateSparse(vm.Path(blankMemory), int64(vm.Size.MemoryMiB)<<20); err != nil {
		return err
	}
	kernelArgs = slices.Concat(kernelArgs, d.kernelArgs(hostTSCKilohertz), []string{wire.EnvChannel + "=" + wire.ChannelSerial})
	if err := d.start(vm, blankMemory, microvm.Launch{
		Args:  []string{"-kernel", microvm.KernelFile, "-initrd", microvm.InitramfsFile, "-append", strings.Join(kernelArgs, " ")},
		Reads: []string{microvm.KernelFile, microvm.InitramfsFile},
	}); err != nil {
		return err
	}
	return d.Run(ctx, vm)
}

// Load implements microvm.Driver.
func (d *Driver) Load(ctx context.Context, vm *microvm.VM, folder string) error {
	state, err := os.Open(vm.Path(folder, microvm.StateFile))
	if err != nil {
		return err
	}
	defer state.Close()
	// Newer releases take only a pipe or a socket as a descriptor, and older ones cannot open a file.
	incoming, feed, err := os.Pipe()
	if err != nil {
		return err
	}
	var feeding sync.WaitGroup
	defer feeding.Wait()
	defer feed.Close()
	launch := microvm.Launch{Args: IncomingArguments, Files: []*os.File{incoming}}
	if err := errors.Join(d.start(vm, filepath.Join(folder, microvm.MemoryFile), launch), incoming.Close()); err != nil {
		return err
	}
	feeding.Go(func() {
		_, _ = io.Copy(feed, state) // QEMU refuses a state that is cut short
		_ = feed.Close()
	})
	return withMonitor(ctx, vm, func(m *monitor) error {
		for {
			if status, err := m.status(); err != nil || status != "inmigrate" {
				return err
			}
			if err := m.awaitEvent(); err != nil {
				return err
			}
		}
	})
}

// start listens on QEMU's behalf, so that its sockets can be dialled at once.
//
// Before 8.2, QEMU opens its memory for writing even to map it privately, and could then change a snapshot that others share.
// So that file is not in the jail at all: it is the only one that QEMU opens with those flags.
func (d *Driver) start(vm *microvm.VM, memoryFile string, launch microvm.Launch) (err error) {
	if launch.Memory, err = os.Open(vm.Path(memoryFile)); err != nil {
		return err
	}
	defer launch.Memory.Close()
	var files []*os.File
	for _, name := range []string{microvm.ControlSocket, microvm.AgentSocket} {
		listener, err := fsutil.ListenUnix(vm.Path(name))
		if err != nil {
			return err
		}
		defer listener.Close()
		file, err := listener.File()
		if err != nil {
			return err
		}
		defer file.Close()
		files = append(files, file)
	}
	launch.Files, launch.Env = append(files, launch.Files...), []string{"QEMU_MODULE_DIR=" + microvm.VMMFolder}
	launch.Args = slices.Concat(d.Arguments(vm.Size, vm.Wanted, vm.Drives, memoryFile), jailedArguments(3+len(launch.Files)), launch.Args)
	launch.ExtraMiB = d.extraCacheMiB()
	return vm.Start(launch)
}

// Save implements microvm.Driver. A plain migration would read all of the guest's memory, touched or not. Xen's call
// saves the devices alone, and the memory that changed is then read from outside.
func (d *Driver) Save(ctx context.Context, vm *microvm.VM, memory fsutil.PageSink) error {
	if err := vm.Collect(func() error {
		return withMonitor(ctx, vm, func(m *monitor) error {
			return m.call("xen-save-devices-state", map[string]any{"filename": microvm.SavedState, "live": false}, nil)
		})
	}); err != nil {
		return err
	}
	return vm.ReadWrittenPages(ctx, memory)
}

// Run implements microvm.Driver.
func (d *Driver) Run(ctx context.Context, vm *microvm.VM) error { return d.Resume(ctx, vm) }

// DiskLimits implements microvm.Driver.
func (d *Driver) DiskLimits(ctx context.Context, vm *microvm.VM) (limits runtime.Limits, err error) {
	var drives []struct {
		Device   string
		Inserted struct{ BPS, IOPS int64 }
	}
	err = withMonitor(ctx, vm, func(m *monitor) error { return m.call("query-block", nil, &drives) })
	for _, drive := range drives {
		if drive.Device == microvm.DiskID {
			limits = runtime.Limits{DiskBytesPerSecond: drive.Inserted.BPS, DiskOpsPerSecond: drive.Inserted.IOPS}
		}
	}
	return limits, err
}

// Pause implements microvm.Driver.
func (d *Driver) Pause(ctx context.Context, vm *microvm.VM) error {
	return withMonitor(ctx, vm, func(m *monitor) error { return m.call("stop", nil, nil) })
}

// Resume implements microvm.Driver.
func (d *Driver) Resume(ctx context.Context, vm *microvm.VM) error {
	return withMonitor(ctx, vm, func(m *monitor) error { return m.call("cont", nil, nil) })
}

// Paused implements microvm.Driver.
func (d *Driver) Paused(ctx context.Context, vm *microvm.VM) (paused bool, err error) {
	err = withMonitor(ctx, vm, func(m *monitor) error {
		status, err := m.status()
		paused = status != "running"
		return err
	})
	return paused, err
}

// Dial implements microvm.Driver.
func (d *Driver) Dial(ctx context.Context, vm *microvm.VM) (net.Conn, error) {
	return fsutil.DialUnix(ctx, vm.Path(microvm.AgentSocket))
}
