package microvm

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/hutch-sandbox/hutch/internal/cgroup"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/jail"
	"github.com/hutch-sandbox/hutch/internal/runtime"
)

const (
	// deviceMilliCPU lets the VMM serve its devices while the guest keeps all of its processors busy.
	deviceMilliCPU = 250
	// spareThreads is twice QEMU's pool for disks.
	spareThreads = 128
	maxOpenFiles = 1024
)

// Launch is how a Driver wants its VMM started. Every VMM sees its own files, the drives and SavedState.
type Launch struct {
	Args, Env []string
	// Reads are further files of the machine's.
	Reads []string
	// Saves are files that Start makes empty, and that the VMM can write only within VM.Collect.
	Saves []string
	// Files are its descriptors from 3 on.
	Files []*os.File
	// Memory, if set, is what the VMM gets, read-only, when it opens any file with just O_RDWR.
	Memory *os.File
	// ExtraMiB is memory for the VMM beyond what its kind of runtime has.
	ExtraMiB int
	// Unaided is for a VMM that takes no descriptors. It can open TapName, and listen in RunFolder. Any other gets the tap
	// device as the descriptor after Files.
	Unaided bool
}

// Start starts the VMM in its jail.
func (vm *VM) Start(l Launch) error {
	root, err := vm.root(l)
	if err != nil {
		return err
	}
	limits, err := vm.hostLimits(l.ExtraMiB)
	if err != nil {
		return err
	}
	if vm.cell, err = jail.Reserve(vm.Path(RunFolder), vm.users, limits); err != nil {
		return err
	}
	if err := unix.Mkfifo(vm.Path(ConsoleFile), 0o600); err != nil {
		return &os.PathError{Op: "mkfifo", Path: vm.Path(ConsoleFile), Err: err}
	}
	err = vm.cell.Lend(vm.Path(ConsoleFile))
	for _, drive := range vm.Drives {
		if !drive.ReadOnly {
			err = errors.Join(err, vm.cell.Lend(vm.hostPath(drive)))
		}
	}
	if err != nil {
		return err
	}
	vm.process, err = startProcess(vm.dir, vm.cell, l.Memory, jail.Command{
		Args: append([]string{filepath.Join("/", VMMFolder, vm.driver.Kind().Name)}, l.Args...),
		Env:  append(l.Env, jail.LibraryPath), Root: root, Files: l.Files, OpenGivesStdin: l.Memory != nil,
		InNetwork: func() ([]*os.File, error) { return createTap(vm.cell.User, l.Unaided) },
	})
	return cmp.Or(err, runtime.YieldIfSpare(vm.dir, vm.cell))
}

func (vm *VM) root(l Launch) (root jail.Root, err error) {
	programs := cmp.Or(vm.installed, vm.Path(VMMFolder))
	entries, err := os.ReadDir(programs)
	if err != nil {
		return root, err
	}
	for _, entry := range entries {
		root.Mounts = append(root.Mounts,
			jail.Mount{Source: filepath.Join(programs, entry.Name()), Target: filepath.Join(VMMFolder, entry.Name()), Access: jail.Execute})
	}
	show := func(name string, access jail.Access) {
		root.Mounts = append(root.Mounts, jail.Mount{Source: vm.Path(name), Target: name, Access: access})
	}
	for _, drive := range vm.Drives {
		access := jail.Write
		if drive.ReadOnly {
			access = jail.Read
		}
		root.Mounts = append(root.Mounts, jail.Mount{Source: vm.hostPath(drive), Target: drive.File, Access: access})
	}
	for _, name := range l.Reads {
		show(name, jail.Read)
	}
	for _, name := range append(l.Saves, SavedState) {
		err = errors.Join(err, fsutil.CreateSparse(vm.Path(name), 0))
		show(name, jail.Write)
	}
	if l.Unaided {
		root.Sockets, root.Devices = RunFolder, []string{tunDevice}
	} else {
		show(ConsoleFile, jail.Write)
	}
	if !vm.emulated() {
		root.Devices = append(root.Devices, kvmDevice)
	}
	libraries, librariesErr := jail.Libraries(filepath.Join(programs, vm.driver.Kind().Name))
	root.Mounts = append(root.Mounts, libraries...)
	return root, errors.Join(err, librariesErr)
}

func (vm *VM) hostLimits(extraMiB int) (jail.Limits, error) {
	largestFile := int64(vm.Size.MemoryMiB) << 20
	for _, drive := range vm.Drives {
		if info, err := os.Stat(vm.hostPath(drive)); err != nil {
			return jail.Limits{}, err
		} else if !drive.ReadOnly {
			largestFile = max(largestFile, info.Size())
		}
	}
	return jail.Limits{OpenFiles: maxOpenFiles, FileBytes: uint64(largestFile), Limits: cgroup.Limits{
		MemoryBytes: vm.driver.Kind().MaxMemoryBytes(vm.Size) + int64(extraMiB)<<20,
		MilliCPU:    cmp.Or(int(vm.Wanted.MilliCPU), 1000*vm.Size.VCPU+deviceMilliCPU),
		Threads:     vm.Size.VCPU + spareThreads,
	}}, nil
}

// Collect lets the VMM write SavedState and some of Launch.Saves while save runs.
func (vm *VM) Collect(save func() error, saves ...string) (err error) {
	saves = append(saves, SavedState)
	for _, name := range saves {
		err = errors.Join(err, vm.cell.Lend(vm.Path(name)))
	}
	if err == nil {
		// What it writes counts as its memory until that is on disk, and must not be what ends it.
		err = vm.cell.WithMemory(2*vm.cell.Limits.MemoryBytes, 0, save)
	}
	for _, name := range saves {
		err = errors.Join(err, jail.Seal(vm.Path(name)))
	}
	return err
}
