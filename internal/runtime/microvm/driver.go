package microvm

import (
	"context"
	"net"

	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/runtime"
)

// Driver speaks to one kind of VMM. It keeps no state about a machine, so that any process can take one over.
type Driver interface {
	Kind() runtime.Kind

	// Locate returns the installed program, and then the files that it loads. If the VMM cannot run on this host, the
	// error says how to change that.
	Locate() (files []string, err error)

	// FixedArguments are those for the VMM and the kernel that are the same at every boot. A change has templates boot again.
	FixedArguments() []string

	// Boot calls vm.Start, and runs KernelFile with InitramfsFile. Like Load, it holds the drives to vm.Wanted.
	Boot(ctx context.Context, vm *VM, kernelArgs []string) error

	// Load calls vm.Start, and loads the snapshot in a folder of the machine's. It leaves the guest paused.
	Load(ctx context.Context, vm *VM, folder string) error

	// Save writes a paused guest's SavedState, within vm.Collect. It gives memory the pages that the guest has written since
	// it was loaded, or booted.
	Save(ctx context.Context, vm *VM, memory fsutil.PageSink) error

	// Run starts a guest that Load has left paused.
	Run(ctx context.Context, vm *VM) error

	// DiskLimits asks the VMM for the rates that it holds DiskID to.
	DiskLimits(ctx context.Context, vm *VM) (runtime.Limits, error)

	// Pause and Resume may be repeated.
	Pause(ctx context.Context, vm *VM) error
	Resume(ctx context.Context, vm *VM) error
	Paused(ctx context.Context, vm *VM) (bool, error)
	Dial(ctx context.Context, vm *VM) (net.Conn, error)
}
