// Package runtime is the contract between a node and the programs that isolate sandboxes. Package runtimetest holds
// every implementation to it.
//
// A machine is a folder, which holds all that the machine needs and no absolute path. It is in one of three conditions:
//
//	            Boot                      Suspend
//	stopped  ---------->   live       ---------------->   suspended  --- Clone ---> another, live
//	         <----------  (a process)  <---------------
//	         Kill, death                  Wake
//
// Snapshot makes a suspended copy of a live machine, and Copy a like one of any other.
//
// A live machine outlives the program that started it. The next one calls Adopt.
package runtime

import (
	"context"
	"net"
	"os"
	"slices"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
)

// stopTimeout is how long a machine that nobody owns may hold up its own end.
const stopTimeout = time.Minute

// Isolation says what stands between a guest and the host.
type Isolation string

// The kinds of isolation.
const (
	IsolationVM         Isolation = "vm"
	IsolationAppKernel  Isolation = "application-kernel"
	IsolationEmulatedVM Isolation = "emulated-vm"
)

// Isolations lists them, weakest first.
var Isolations = []Isolation{IsolationEmulatedVM, IsolationAppKernel, IsolationVM}

// AtLeast reports whether i is as strong as required, which may be empty.
func (i Isolation) AtLeast(required Isolation) bool {
	return slices.Index(Isolations, i) >= slices.Index(Isolations, required)
}

// Kind identifies a runtime. Machines of one kind cannot move to another.
type Kind struct {
	Name      string    `json:"name"`
	Isolation Isolation `json:"isolation"`
}

func (k Kind) String() string { return k.Name + " (" + string(k.Isolation) + ")" }

// Size is a machine's hardware.
type Size struct {
	VCPU      int `json:"vcpu"`
	MemoryMiB int `json:"memory_mib"`
	DiskMiB   int `json:"disk_mib"`
}

// Runtime starts machines. A call that fails leaves no process behind.
type Runtime interface {
	Kind() Kind

	// Inspect finds the parts that new machines are made of, or says what is missing and how to get it. It starts no
	// guest, and so proves nothing.
	Inspect() (Parts, error)

	// Probe boots, in an empty folder, a small guest with no disks, whose agent does nothing but greet.
	Probe(ctx context.Context, dir string) (Machine, error)

	// Format makes an empty folder a stopped machine with a blank disk. It works only with what Inspect accepts.
	Format(ctx context.Context, dir string, size Size, rootImage string) error

	// Boot starts a machine from its disk alone, with today's parts. It discards any saved memory. A runtime that
	// keeps files only through Stop and Suspend refuses a machine that ended otherwise.
	Boot(ctx context.Context, dir string) (Machine, error)

	// Clone makes an empty folder a running copy of a suspended machine, which may be removed afterwards. The copy
	// has those limits for life, whatever its source had.
	Clone(ctx context.Context, dir, source string, limits Limits) (Machine, error)

	// Copy makes an empty folder a copy of a machine that is not live, durably. The copy has no limits.
	Copy(ctx context.Context, dir, source string) error

	// CheckMemory says why a suspended machine will not wake, as far as that can be told without trying.
	CheckMemory(dir string) error

	// HasFiles reports whether a machine that is not live still has them, for a Boot or a Wake.
	HasFiles(dir string) bool

	// Forget discards the saved memory of a suspended machine, and keeps its files.
	Forget(ctx context.Context, dir string) error

	// Wake runs a suspended machine on, with the parts that it was booted with. If it fails before the guest has run, the
	// machine is still suspended.
	Wake(ctx context.Context, dir string) (Machine, error)

	// Adopt returns the live machine in dir, or nil. It finishes or undoes a call that was cut short.
	Adopt(ctx context.Context, dir string) (Machine, error)
}

// Machine is a live machine. Its owner serializes Pause, Resume, Snapshot and Suspend; the rest may be called at any time.
type Machine interface {
	// Dial opens the channel to the agent, once any earlier connection is closed. It may fail while the guest boots.
	Dial(ctx context.Context) (net.Conn, error)

	// OpenLink opens the far end of the guest's network card.
	OpenLink() (Link, error)

	// Limits asks the kernel and the runtime for those in force. MilliCPU is never 0, since a machine's size implies a quota.
	Limits(ctx context.Context) (Limits, error)

	// MemoryBytes is the host's memory that the machine's end would free. It leaves out pages that are still a snapshot's or a
	// template's, and the host's cache of its disk.
	MemoryBytes() int64

	// Pause and Resume stop and start the guest's processors. Both may be repeated.
	Pause(ctx context.Context) error
	Resume(ctx context.Context) error
	Paused(ctx context.Context) (bool, error)

	// Suspend saves a paused machine to disk, durably, and ends its process. If it fails, the machine is still paused.
	Suspend(ctx context.Context) error

	// Snapshot makes an empty folder a suspended copy of a paused machine, which stays paused. The copy is whole once finish has
	// returned, before which the machine may run on. A brief one is only to be cloned, and need not outlast the host's kernel.
	Snapshot(ctx context.Context, dir string, brief bool) (finish func() error, err error)

	// SyncVolumes puts in their images all that a paused machine has written to them. Those then rest until it runs on.
	SyncVolumes() error

	// Claim moves the folder of a machine that was started as a spare, and ends its low priority. No other call may be under way.
	Claim(dir string) error

	// Stop ends a paused machine's process, and keeps its files, durably, for a later Boot. If it fails, the machine is still
	// paused.
	Stop(ctx context.Context) error

	// Kill ends the process, if it has not ended, and waits for that.
	Kill()

	// Release stops watching the machine, and leaves it live for a later Adopt.
	Release()

	// Done is closed once the process has ended. Ending then says why.
	Done() <-chan struct{}
	Ending() Ending
}

// Link carries a guest's Ethernet frames.
type Link struct {
	// Socket reads and writes one frame at a time, each after a virtio_net_hdr. It does not block.
	Socket *os.File
	MTU    int
}

// Cause is why a machine ended.
type Cause string

// The causes. The first two are what the guest says of itself.
const (
	CausePanic    Cause = "guest_panic"
	CausePowerOff Cause = "guest_powered_off"
	CauseCrash    Cause = "runtime_crashed"
	// CauseOutOfMemory is the host's doing, at Kind.MaxMemoryBytes or when it has none left. A VM's own kernel ends a process instead.
	CauseOutOfMemory Cause = "out_of_memory"
	CauseKilled      Cause = "killed" // by Kill, Stop or Suspend
	// CauseFilesLost is for a machine that ended unseen, on a runtime whose files end with it.
	CauseFilesLost Cause = "files_lost"
	// CauseNodeLost is for a machine whose host has fallen silent.
	CauseNodeLost Cause = apiv1.ReasonNodeLost
)

// Ending is how a machine ended.
type Ending struct {
	Cause Cause `json:"cause"`
	// Detail is a short line of printable text, perhaps the guest's own.
	Detail string `json:"detail,omitempty"`
}

func (e Ending) Error() string {
	summary := map[Cause]string{
		CausePanic:       "the guest's kernel panicked",
		CausePowerOff:    "the guest powered off",
		CauseCrash:       "the runtime ended unexpectedly",
		CauseOutOfMemory: "the sandbox outgrew its memory",
		CauseKilled:      "the guest was stopped",
		CauseFilesLost:   "its machine ended, as it does when the host restarts, and its files went with it",
		CauseNodeLost:    "its node was lost",
	}[e.Cause]
	if e.Detail == "" {
		return summary
	}
	return summary + ": " + e.Detail
}

// Stop ends the machine in dir, if it is live and nobody watches it, and keeps its files if it can.
func Stop(ctx context.Context, r Runtime, dir string) error {
	machine, err := r.Adopt(ctx, dir)
	if machine == nil {
		return err
	}
	defer machine.Kill()
	ctx, cancel := context.WithTimeout(ctx, stopTimeout)
	defer cancel()
	if machine.Pause(ctx) == nil {
		_ = machine.Stop(ctx) // it must end either way
	}
	return err
}

// End is Stop, at once and with no regard for the files.
func End(ctx context.Context, r Runtime, dir string) error {
	machine, err := r.Adopt(ctx, dir)
	if machine != nil {
		machine.Kill()
	}
	return err
}

// Destroy is End, and removes the folder.
func Destroy(ctx context.Context, r Runtime, dir string) error {
	if err := End(ctx, r, dir); err != nil {
		return err
	}
	return os.RemoveAll(dir)
}
