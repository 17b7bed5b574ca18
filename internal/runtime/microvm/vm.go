package microvm

import (
	"context"
	"net"
	"path/filepath"
	"sync"
	"time"

	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/jail"
	"github.com/hutch-sandbox/hutch/internal/runtime"
)

// deathWait is how long a failed call waits to learn whether the VMM's death was the cause.
const deathWait = 250 * time.Millisecond

// VM is a live machine. Its exported fields and the methods up to Dial are for its Driver.
type VM struct {
	Size   runtime.Size
	Wanted runtime.Limits
	Drives []Drive

	dir    string
	driver Driver
	users  jail.Users
	// installed, if set, is a folder that stands in for the machine's VMMFolder.
	installed string

	cell    *jail.Cell
	process *process
	killing sync.Once
}

// Path turns a name in the machine's folder into one that this program can open.
func (vm *VM) Path(names ...string) string { return filepath.Join(vm.dir, filepath.Join(names...)) }

func (vm *VM) emulated() bool { return vm.driver.Kind().Isolation == runtime.IsolationEmulatedVM }

// DialInside connects to a socket that a VMM which is Launch.Unaided has made.
func (vm *VM) DialInside(ctx context.Context, name string) (net.Conn, error) {
	return vm.cell.Dial(ctx, name)
}

// PID is the VMM's process.
func (vm *VM) PID() int { return vm.process.pid }

// Dial implements runtime.Machine.
func (vm *VM) Dial(ctx context.Context) (net.Conn, error) { return vm.driver.Dial(ctx, vm) }

// OpenLink implements runtime.Machine.
func (vm *VM) OpenLink() (runtime.Link, error) {
	link, err := OpenLink(vm.PID(), TapName, func() bool { return vm.process.signal(0) == nil })
	return link, vm.explain(err)
}

// Limits implements runtime.Machine.
func (vm *VM) Limits(ctx context.Context) (runtime.Limits, error) {
	limits, err := vm.driver.DiskLimits(ctx, vm)
	limits.MilliCPU = int64(vm.cell.Group.Limits().MilliCPU)
	return limits, vm.explain(err)
}

// MemoryBytes implements runtime.Machine.
func (vm *VM) MemoryBytes() int64 { return vm.cell.Group.PrivateBytes() }

// Pause implements runtime.Machine.
func (vm *VM) Pause(ctx context.Context) error { return vm.explain(vm.driver.Pause(ctx, vm)) }

// Resume implements runtime.Machine.
func (vm *VM) Resume(ctx context.Context) error { return vm.explain(vm.driver.Resume(ctx, vm)) }

// Paused implements runtime.Machine.
func (vm *VM) Paused(ctx context.Context) (bool, error) {
	paused, err := vm.driver.Paused(ctx, vm)
	return paused, vm.explain(err)
}

// Claim implements runtime.Machine.
func (vm *VM) Claim(dir string) error {
	err := runtime.ClaimSpare(vm.dir, dir, vm.cell)
	if err == nil {
		vm.dir = dir
	}
	return err
}

// Stop implements runtime.Machine.
func (vm *VM) Stop(context.Context) error {
	if err := fsutil.Sync(vm.Path(diskFile)); err != nil {
		return err
	}
	vm.Kill()
	return nil
}

// Kill implements runtime.Machine.
func (vm *VM) Kill() {
	// Only once, since the folder may by now hold a later run of the machine.
	vm.killing.Do(func() {
		if vm.process != nil {
			vm.process.kill()
		}
		_ = tidy(vm.dir) // the next start tries again
	})
}

// Release implements runtime.Machine.
func (vm *VM) Release() { vm.process.release() }

// Done implements runtime.Machine.
func (vm *VM) Done() <-chan struct{} { return vm.process.done }

// Ending implements runtime.Machine.
func (vm *VM) Ending() runtime.Ending {
	<-vm.process.done
	return vm.process.ending
}

// explain replaces a broken connection to the VMM with the reason why the VMM has gone.
func (vm *VM) explain(err error) error {
	if err == nil || vm.process == nil {
		return err
	}
	select {
	case <-vm.Done():
		return vm.Ending()
	case <-time.After(deathWait):
		return err
	}
}

// tidy ends the machine's process, and removes what only that needed.
func tidy(dir string) error {
	if err := jail.Clear(filepath.Join(dir, RunFolder)); err != nil {
		return err
	}
	return removeAll(dir, originFolder)
}
