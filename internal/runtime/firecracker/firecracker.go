// Package firecracker drives Firecracker.
package firecracker

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/runtime/microvm"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

// Name is the runtime's name.
const Name = "firecracker"

const guestCID = 3

// A reset through the keyboard controller is what ends Firecracker.
var kernelArgs = []string{
	"reboot=k", "pci=off", "i8042.noaux", "i8042.nomux", "i8042.dumbkbd", wire.EnvChannel + "=" + wire.ChannelVsock,
}

// Driver is a microvm.Driver.
type Driver struct {
	// Program is the operator's choice: a path, or a name on PATH. Without one, Installed is tried, and then PATH.
	Program string
	// Installed is where `hutch setup firecracker` puts it.
	Installed string
}

// Kind implements microvm.Driver.
func (Driver) Kind() runtime.Kind { return runtime.Kind{Name: Name, Isolation: runtime.IsolationVM} }

// Locate implements microvm.Driver.
func (d Driver) Locate() ([]string, error) {
	candidates := []string{d.Installed, Name}
	if d.Program != "" {
		candidates = []string{d.Program}
	}
	for _, name := range candidates {
		if program, err := exec.LookPath(name); err == nil {
			program, err = filepath.Abs(program)
			return []string{program}, errors.Join(err, microvm.CheckKVM())
		}
	}
	if d.Program != "" {
		return nil, errs.New(errs.Precondition, "%s is not a program: correct --firecracker or HUTCH_FIRECRACKER", d.Program)
	}
	return nil, errs.New(errs.Precondition, "firecracker is not installed: run `hutch setup firecracker`, or give --firecracker")
}

// FixedArguments implements microvm.Driver.
func (Driver) FixedArguments() []string { return slices.Clone(kernelArgs) }

// Boot implements microvm.Driver.
func (Driver) Boot(ctx context.Context, vm *microvm.VM, commonArgs []string) error {
	if err := start(ctx, vm, microvm.KernelFile, microvm.InitramfsFile); err != nil {
		return err
	}
	type step struct {
		path string
		body object
	}
	steps := []step{
		{"/machine-config", object{"vcpu_count": vm.Size.VCPU, "mem_size_mib": vm.Size.MemoryMiB, "track_dirty_pages": true}},
		{"/boot-source", object{
			"kernel_image_path": microvm.KernelFile,
			"initrd_path":       microvm.InitramfsFile,
			"boot_args":         strings.Join(slices.Concat(commonArgs, kernelArgs), " "),
		}},
		{"/network-interfaces/net", object{"iface_id": "net", "host_dev_name": microvm.TapName, "guest_mac": wire.GuestMAC}},
		{"/vsock", object{"guest_cid": guestCID, "uds_path": microvm.AgentSocket}},
	}
	for _, drive := range vm.Drives {
		steps = append(steps, step{"/drives/" + drive.ID, object{
			"drive_id": drive.ID, "path_on_host": drive.File, "is_read_only": drive.ReadOnly, "is_root_device": false,
			"cache_type":   "Writeback", // the default ignores the guest's fsync
			"rate_limiter": rateLimiter(vm.Wanted),
		}})
	}
	for _, s := range steps {
		if err := call(ctx, vm, http.MethodPut, s.path, s.body, nil); err != nil {
			return err
		}
	}
	// Releases before 1.14 refuse this, and their guests keep the memory that they have freed.
	_ = call(ctx, vm, http.MethodPut, "/balloon", object{"amount_mib": 0, "deflate_on_oom": false, "free_page_reporting": true}, nil)
	return call(ctx, vm, http.MethodPut, "/actions", object{"action_type": "InstanceStart"}, nil)
}

// Load implements microvm.Driver.
func (Driver) Load(ctx context.Context, vm *microvm.VM, folder string) error {
	state, memory := filepath.Join(folder, microvm.StateFile), filepath.Join(folder, microvm.MemoryFile)
	if err := start(ctx, vm, state, memory); err != nil {
		return err
	}
	err := call(ctx, vm, http.MethodPut, "/snapshot/load", object{
		"snapshot_path": state, "mem_backend": object{"backend_type": "File", "backend_path": memory}, "track_dirty_pages": true,
	}, nil)
	// Also with no limits, since the snapshot has those of the machine that it was taken of.
	for i := 0; i < len(vm.Drives) && err == nil; i++ {
		id := vm.Drives[i].ID
		err = call(ctx, vm, http.MethodPatch, "/drives/"+id, object{"drive_id": id, "rate_limiter": rateLimiter(vm.Wanted)}, nil)
	}
	return err
}

// rateLimiter is for one drive: Firecracker cannot share one. A bucket of size 0 is off.
func rateLimiter(limits runtime.Limits) object {
	bucket := func(perSecond int64) object {
		return object{"size": perSecond, "refill_time": time.Second.Milliseconds()}
	}
	return object{"bandwidth": bucket(limits.DiskBytesPerSecond), "ops": bucket(limits.DiskOpsPerSecond)}
}

// DiskLimits implements microvm.Driver.
func (Driver) DiskLimits(ctx context.Context, vm *microvm.VM) (limits runtime.Limits, err error) {
	var config struct {
		Drives []struct {
			ID      string                                        `json:"drive_id"`
			Limiter struct{ Bandwidth, Ops struct{ Size int64 } } `json:"rate_limiter"`
		}
	}
	err = call(ctx, vm, http.MethodGet, "/vm/config", nil, &config)
	for _, drive := range config.Drives {
		if drive.ID == microvm.DiskID {
			limits = runtime.Limits{DiskBytesPerSecond: drive.Limiter.Bandwidth.Size, DiskOpsPerSecond: drive.Limiter.Ops.Size}
		}
	}
	return limits, err
}

// Run implements microvm.Driver.
func (Driver) Run(ctx context.Context, vm *microvm.VM) error {
	return call(ctx, vm, http.MethodPatch, "/vm", object{"state": "Resumed"}, nil)
}

// Pause implements microvm.Driver.
func (Driver) Pause(ctx context.Context, vm *microvm.VM) error {
	return call(ctx, vm, http.MethodPatch, "/vm", object{"state": "Paused"}, nil)
}

// Resume implements microvm.Driver.
//
// After any resume, Firecracker 1.16 delivers nothing over vsock until the guest acknowledges a reset, which only a
// snapshot sends (https://github.com/firecracker-microvm/firecracker/pull/6100). So a running guest is left alone, and a
// paused one gets a snapshot that fails at its first file: after the reset, and before it costs time or disk.
func (d Driver) Resume(ctx context.Context, vm *microvm.VM) error {
	info, err := describe(ctx, vm)
	if err != nil || info.running() {
		return err
	}
	if strings.HasPrefix(info.Version, "1.16.") {
		_ = call(ctx, vm, http.MethodPut, "/snapshot/create", object{"snapshot_path": ".", "mem_file_path": "."}, nil)
	}
	return d.Run(ctx, vm)
}

// Paused implements microvm.Driver.
func (Driver) Paused(ctx context.Context, vm *microvm.VM) (bool, error) {
	info, err := describe(ctx, vm)
	return !info.running(), err
}

type instance struct {
	State   string `json:"state"`
	Version string `json:"vmm_version"`
}

func (i instance) running() bool { return i.State == "Running" }

func describe(ctx context.Context, vm *microvm.VM) (info instance, err error) {
	err = call(ctx, vm, http.MethodGet, "/", nil, &info)
	return info, err
}

// Dial implements microvm.Driver.
func (Driver) Dial(ctx context.Context, vm *microvm.VM) (net.Conn, error) {
	conn, err := vm.DialInside(ctx, microvm.AgentSocket)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	_, err = fmt.Fprintf(conn, "CONNECT %d\n", wire.VsockPort)
	// The answer is "OK <port>", or a closed connection. It is read by the byte, since the agent's follow.
	for b := make([]byte, 1); err == nil && b[0] != '\n'; {
		_, err = conn.Read(b)
	}
	if err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("the agent does not listen: %w", err)
	}
	return conn, nil
}
