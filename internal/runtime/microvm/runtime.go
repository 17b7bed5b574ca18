package microvm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/hutch-sandbox/hutch/internal/datadir"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/jail"
	"github.com/hutch-sandbox/hutch/internal/kernel"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

var probeSize = runtime.Size{VCPU: 1, MemoryMiB: 192}

// kernelArgs are for every VMM.
var kernelArgs = []string{
	"console=ttyS0", "quiet", "loglevel=1", // the console is for last words only
	"panic=-1",
	"cryptomgr.notests",
	// These cost every fork, exec and open something, and do nothing without the daemons that a distribution would run.
	"lsm=landlock,yama,bpf", "audit=0", "noautogroup", "nowatchdog",
	"psi=0",                     // likewise for every switch between tasks; it also wakes an idle guest
	"GODEBUG=asyncpreemptoff=1", // the agent has no long loops, and a signal is dear under emulation
}

// Runtime is a runtime.Runtime of microVMs.
type Runtime struct {
	driver    Driver
	kernels   *kernel.Store
	agentPath string
	users     jail.Users
	keeper    *Keeper
	digests   fsutil.Digests
}

// New returns a runtime whose guests boot the data folder's kernel with the agent at agentPath, and whose VMMs run as those users.
func New(driver Driver, data datadir.Dir, agentPath string, users jail.Users) *Runtime {
	return &Runtime{
		driver: driver, kernels: kernel.NewStore(data.Kernels()), agentPath: agentPath, users: users,
		keeper: NewKeeper(driver.Kind().Name, data.Runtimes()),
	}
}

// Kind implements runtime.Runtime.
func (r *Runtime) Kind() runtime.Kind { return r.driver.Kind() }

// Probe implements runtime.Runtime.
func (r *Runtime) Probe(ctx context.Context, dir string) (runtime.Machine, error) {
	found, err := r.inspect()
	if err != nil {
		return nil, err
	}
	vm := r.newVM(dir, probeSize)
	vm.Drives, vm.installed = nil, found.vmmFolder
	return launch(vm, func() error { return r.bootKernel(ctx, vm, found.kernel, wire.EnvProbe+"=1") })
}

// Format implements runtime.Runtime.
func (r *Runtime) Format(ctx context.Context, dir string, size runtime.Size, rootImage string) error {
	if err := fsutil.Share(rootImage, filepath.Join(dir, rootFile)); err != nil {
		return err
	}
	if err := errors.Join(createDisk(ctx, filepath.Join(dir, diskFile), size.DiskMiB), createVolumeSlots(dir)); err != nil {
		return err
	}
	return Describe(dir, size, runtime.Parts{Runtime: r.Kind()})
}

// Describe records what the machine in dir is.
func Describe(dir string, size runtime.Size, parts runtime.Parts) error {
	description := runtime.Description{Format: runtime.Format, Size: size, Parts: parts}
	return fsutil.WriteJSON(filepath.Join(dir, runtime.DescriptionFile), description)
}

// Boot implements runtime.Runtime.
func (r *Runtime) Boot(ctx context.Context, dir string) (runtime.Machine, error) {
	found, err := r.inspect()
	if err != nil {
		return nil, err
	}
	vm, err := r.open(dir)
	if err != nil {
		return nil, err
	}
	return launch(vm, func() error {
		if err := errors.Join(DiscardSnapshot(dir), removeAll(dir, VMMFolder)); err != nil {
			return err
		}
		if err := errors.Join(ShareFolder(found.vmmFolder, vm.Path(VMMFolder)), Describe(dir, vm.Size, found.Parts)); err != nil {
			return err
		}
		return r.bootKernel(ctx, vm, found.kernel)
	})
}

func (r *Runtime) bootKernel(ctx context.Context, vm *VM, guestKernel *kernel.Kernel, extraArgs ...string) error {
	if err := fsutil.Share(guestKernel.Image, vm.Path(KernelFile)); err != nil {
		return err
	}
	initramfs, err := os.OpenFile(vm.Path(InitramfsFile), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	if err := errors.Join(guestKernel.WriteInitramfs(initramfs, r.agentPath), initramfs.Close(), jail.Seal(initramfs.Name())); err != nil {
		return err
	}
	if err := r.driver.Boot(ctx, vm, append(extraArgs, kernelArgs...)); err != nil {
		return err
	}
	return removeAll(vm.dir, KernelFile, InitramfsFile)
}

// Clone implements runtime.Runtime.
func (r *Runtime) Clone(ctx context.Context, dir, source string, limits runtime.Limits) (runtime.Machine, error) {
	if err := runtime.WriteLimits(dir, r.Kind(), limits); err != nil {
		return nil, err
	}
	snapshot := filepath.Join(source, runtime.SnapshotFolder)
	manifest, err := r.readSnapshot(source)
	if err != nil {
		return nil, err
	}
	vm := r.newVM(dir, manifest.Size)
	return launch(vm, func() error {
		if err := errors.Join(copyDrives(dir, source), shareFiles(snapshot, vm.Path(originFolder), originFiles...)); err != nil {
			return err
		}
		if err := r.load(ctx, vm, originFolder); err != nil {
			return err
		}
		return r.driver.Run(ctx, vm)
	})
}

// Copy implements runtime.Runtime.
func (*Runtime) Copy(_ context.Context, dir, source string) error {
	return cmp.Or(copyDrives(dir, source), ShareSnapshot(dir, source), fsutil.SyncTree(dir))
}

// HasFiles implements runtime.Runtime.
func (*Runtime) HasFiles(dir string) bool { return fsutil.Exists(filepath.Join(dir, diskFile)) }

// Forget implements runtime.Runtime.
func (r *Runtime) Forget(_ context.Context, dir string) error {
	return errors.Join(os.MkdirAll(filepath.Join(dir, RunFolder), 0o700), DiscardSnapshot(dir), tidy(dir))
}

// Wake implements runtime.Runtime.
func (r *Runtime) Wake(ctx context.Context, dir string) (runtime.Machine, error) {
	manifest, err := r.readSnapshot(dir)
	if err != nil {
		return nil, err
	}
	machine, err := r.wake(ctx, r.newVM(dir, manifest.Size))
	if err == nil || !runtime.Suspended(dir) {
		return machine, err
	}
	// The kept VMM uses the host's libraries, which an upgrade may have taken away. The installed one may do.
	if found, inspectErr := r.inspect(); inspectErr == nil && found.RuntimeDigest != manifest.Parts.RuntimeDigest {
		vm := r.newVM(dir, manifest.Size)
		vm.installed = found.vmmFolder
		if machine, retryErr := r.wake(ctx, vm); retryErr == nil {
			return machine, nil
		}
	}
	return nil, err
}

// CheckMemory implements runtime.Runtime.
func (r *Runtime) CheckMemory(dir string) error {
	_, err := r.readSnapshot(dir)
	return err
}

// readSnapshot leaves a suspended machine's memory fit to be mapped, which a VMM does with a short file too.
func (r *Runtime) readSnapshot(dir string) (runtime.Manifest, error) {
	folder := filepath.Join(dir, runtime.SnapshotFolder)
	manifest, err := runtime.ReadManifest(folder)
	// An emulated processor is the same on every host.
	if err == nil && r.Kind().Isolation != runtime.IsolationEmulatedVM {
		err = CheckProcessor(manifest)
	}
	if err == nil {
		err = makeWhole(folder, manifest)
	}
	if err != nil {
		return manifest, err
	}
	info, err := os.Stat(filepath.Join(folder, MemoryFile))
	if want := memoryBytes(manifest.Size); err == nil && info.Size() != want {
		err = fmt.Errorf("the saved memory has %d bytes, not %d", info.Size(), want)
	}
	return manifest, err
}

func (r *Runtime) wake(ctx context.Context, vm *VM) (runtime.Machine, error) {
	return launch(vm, func() error {
		if err := r.load(ctx, vm, runtime.SnapshotFolder); err != nil {
			return err
		}
		// Once the guest writes to its disk, the saved memory no longer matches it.
		if err := fsutil.Rename(vm.Path(runtime.SnapshotFolder), vm.Path(originFolder)); err != nil {
			return err
		}
		_ = removeAll(vm.Path(originFolder), changesFile, baseFile) // they would only take room until the machine ends
		// From here on a failure costs the memory, so the caller's patience must not cause one.
		return r.driver.Run(context.WithoutCancel(ctx), vm)
	})
}

func (r *Runtime) load(ctx context.Context, vm *VM, folder string) error {
	if err := r.driver.Load(ctx, vm, folder); err != nil {
		return err
	}
	return vm.noteMappings(vm.Path(folder, MemoryFile))
}

// Adopt implements runtime.Runtime.
func (r *Runtime) Adopt(_ context.Context, dir string) (runtime.Machine, error) {
	cell, err := jail.Find(filepath.Join(dir, RunFolder))
	if err != nil {
		return nil, err
	}
	live, err := findProcess(dir, cell)
	if err != nil {
		return nil, err
	}
	vm, err := r.open(dir)
	// A process beside a snapshot is a suspend that was all but done, or a wake whose guest has not run.
	if live == nil || runtime.Suspended(dir) || errors.Is(err, os.ErrNotExist) {
		if live != nil {
			live.kill()
		}
		return nil, tidy(dir)
	} else if err != nil {
		live.release()
		return nil, err
	}
	vm.cell, vm.process = cell, live
	return vm, removeAll(dir, savingFolder)
}

func (r *Runtime) open(dir string) (*VM, error) {
	description, err := runtime.Describe(dir)
	return r.newVM(dir, description.Size), err
}

func (r *Runtime) newVM(dir string, size runtime.Size) *VM {
	return &VM{Size: size, Drives: Drives(), dir: dir, driver: r.driver, users: r.users}
}

// launch runs the steps that start a machine, and ends whatever they started if they fail.
func launch(vm *VM, steps func() error) (runtime.Machine, error) {
	var err error
	vm.Wanted, err = runtime.ReadLimits(vm.dir)
	if err := errors.Join(err, tidy(vm.dir), os.Mkdir(vm.Path(RunFolder), 0o700), vm.attachVolumes()); err != nil {
		return nil, err
	}
	if err := vm.explain(steps()); err != nil {
		vm.Kill()
		return nil, err
	}
	return vm, nil
}
