package gvisor

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/hutch-sandbox/hutch/internal/datadir"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/jail"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/runtime/microvm"
)

// Name is the runtime's name, and that of its program in a machine's folder.
const Name = "gvisor"

// Program is the runsc that hutch finds beside its agent.
const Program = "hutch-runsc"

const (
	vmmFolder = "vmm"
	rootFile  = "root.img"
	filesFile = "files"

	runFolder    = microvm.RunFolder
	savingFolder = "run/saving"
	savingFiles  = "run/files"
	// startedFile says that runsc finished starting the sandbox.
	startedFile = "run/started"
)

var (
	kind      = runtime.Kind{Name: Name, Isolation: runtime.IsolationAppKernel}
	probeSize = runtime.Size{VCPU: 1, MemoryMiB: 128}
)

// Runtime is a runtime.Runtime of gVisor sandboxes.
type Runtime struct {
	agentPath string
	users     jail.Users
	keeper    *microvm.Keeper
	digests   fsutil.Digests
}

// New returns a runtime whose guests run the agent at agentPath, and whose kernels run as those users.
func New(data datadir.Dir, agentPath string, users jail.Users) *Runtime {
	return &Runtime{agentPath: agentPath, users: users, keeper: microvm.NewKeeper(Name, data.Runtimes())}
}

// Kind implements runtime.Runtime.
func (*Runtime) Kind() runtime.Kind { return kind }

// Inspect implements runtime.Runtime.
func (r *Runtime) Inspect() (runtime.Parts, error) {
	parts, _, err := r.inspect()
	return parts, err
}

// inspect also returns the folder that holds runsc and the agent.
func (r *Runtime) inspect() (runtime.Parts, string, error) {
	program := filepath.Join(filepath.Dir(r.agentPath), Program)
	if !fsutil.Exists(program) {
		return runtime.Parts{}, "", errs.New(errs.Precondition, "there is no %s: keep %s beside hutch", program, Program)
	}
	if err := jail.Check(r.users); err != nil {
		return runtime.Parts{}, "", err
	}
	agentDigest, err := r.digests.Of(r.agentPath)
	if err = cmp.Or(microvm.CheckAgent(r.agentPath), err); err != nil {
		return runtime.Parts{}, "", err
	}
	kept, err := r.keeper.Keep([]string{program, r.agentPath})
	if err != nil {
		return runtime.Parts{}, "", err
	}
	return runtime.Parts{
		Runtime:         r.Kind(),
		RuntimeVersion:  kept.Version,
		RuntimeDigest:   "sha256:" + kept.Digest,
		AgentDigest:     "sha256:" + agentDigest,
		ArgumentsDigest: argumentsDigest(),
		CPU:             microvm.HostCPU(),
	}, kept.Folder, nil
}

// Probe implements runtime.Runtime.
func (r *Runtime) Probe(ctx context.Context, dir string) (runtime.Machine, error) {
	_, programs, err := r.inspect()
	if err != nil {
		return nil, err
	}
	s := &sandbox{dir: dir, users: r.users, size: probeSize, probe: true}
	return s.launch(func() error {
		if err := errors.Join(microvm.ShareFolder(programs, s.path(vmmFolder)), microvm.Describe(dir, s.size, runtime.Parts{Runtime: r.Kind()})); err != nil {
			return err
		}
		return s.start(ctx, "run")
	})
}

// Format implements runtime.Runtime.
func (r *Runtime) Format(_ context.Context, dir string, size runtime.Size, rootImage string) error {
	if err := errors.Join(fsutil.Share(rootImage, filepath.Join(dir, rootFile)), os.WriteFile(filepath.Join(dir, filesFile), nil, 0o600)); err != nil {
		return err
	}
	return microvm.Describe(dir, size, runtime.Parts{Runtime: r.Kind()})
}

// Boot implements runtime.Runtime.
func (r *Runtime) Boot(ctx context.Context, dir string) (runtime.Machine, error) {
	parts, programs, err := r.inspect()
	if err != nil {
		return nil, err
	}
	s, err := r.open(dir)
	if err = cmp.Or(err, checkFiles(dir)); err != nil {
		return nil, err
	}
	return s.launch(func() error {
		if err := errors.Join(microvm.DiscardSnapshot(dir), s.remove(vmmFolder)); err != nil {
			return err
		}
		if err := errors.Join(microvm.ShareFolder(programs, s.path(vmmFolder)), microvm.Describe(dir, s.size, parts)); err != nil {
			return err
		}
		if err := s.start(ctx, "run"); err != nil {
			return err
		}
		// The agent answers once it has read the files. From its first command on, the saved ones are out of date.
		if err := s.awaitAgent(ctx); err != nil {
			return err
		}
		return errors.Join(s.remove(filesFile, guestFiles), fsutil.Sync(dir))
	})
}

// HasFiles implements runtime.Runtime.
func (*Runtime) HasFiles(dir string) bool { return checkFiles(dir) == nil || runtime.Suspended(dir) }

func checkFiles(dir string) error {
	switch {
	case fsutil.Exists(filepath.Join(dir, filesFile)):
		return nil
	case runtime.Suspended(dir):
		return errs.New(errs.Precondition, "the sandbox's files are only in its saved memory, since its agent did not send "+
			"them when it was saved: start it with that memory").With("reason", "files_lost")
	default:
		return errs.New(errs.Precondition, "the sandbox's files were lost when it ended, since gVisor keeps them only "+
			"through a stop or a suspend: create another sandbox").With("reason", "files_lost")
	}
}

// Clone implements runtime.Runtime.
func (r *Runtime) Clone(ctx context.Context, dir, source string, limits runtime.Limits) (runtime.Machine, error) {
	if err := runtime.WriteLimits(dir, r.Kind(), limits); err != nil {
		return nil, err
	}
	snapshot := filepath.Join(source, runtime.SnapshotFolder)
	manifest, err := readSnapshot(snapshot)
	if err != nil {
		return nil, err
	}
	s := &sandbox{dir: dir, users: r.users, size: manifest.Size}
	return s.launch(func() error {
		if err := microvm.ShareParts(dir, source); err != nil {
			return err
		}
		return s.restore(ctx, snapshot)
	})
}

// Copy implements runtime.Runtime.
func (*Runtime) Copy(_ context.Context, dir, source string) (err error) {
	if err = checkFiles(source); err == nil {
		err = fsutil.Share(filepath.Join(source, filesFile), filepath.Join(dir, filesFile))
	} else if runtime.Suspended(source) {
		err = nil
	}
	return cmp.Or(err, microvm.ShareParts(dir, source), microvm.ShareSnapshot(dir, source), fsutil.SyncTree(dir))
}

// CheckMemory implements runtime.Runtime.
func (*Runtime) CheckMemory(dir string) error {
	_, err := readSnapshot(filepath.Join(dir, runtime.SnapshotFolder))
	return err
}

// Forget implements runtime.Runtime.
func (*Runtime) Forget(_ context.Context, dir string) error {
	if err := checkFiles(dir); err != nil && runtime.Suspended(dir) {
		return err
	}
	return errors.Join(os.MkdirAll(filepath.Join(dir, runFolder), 0o700), microvm.DiscardSnapshot(dir), tidy(dir))
}

// Wake implements runtime.Runtime. The checkpoint holds the disk too, so it stays good while the guest runs on.
func (r *Runtime) Wake(ctx context.Context, dir string) (runtime.Machine, error) {
	snapshot := filepath.Join(dir, runtime.SnapshotFolder)
	manifest, err := readSnapshot(snapshot)
	if err != nil {
		return nil, err
	}
	s := &sandbox{dir: dir, users: r.users, size: manifest.Size}
	return s.launch(func() error {
		if err := s.restore(ctx, snapshot); err != nil {
			return err
		}
		// In this order, since Adopt takes saved files with no snapshot for a stop.
		if err := s.remove(filesFile); err != nil {
			return err
		}
		return microvm.DiscardSnapshot(dir)
	})
}

// Adopt implements runtime.Runtime.
func (r *Runtime) Adopt(_ context.Context, dir string) (runtime.Machine, error) {
	s, err := r.open(dir)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	if runtime.Suspended(dir) && fsutil.Exists(s.path(savingFiles)) {
		if err := fsutil.Rename(s.path(savingFiles), s.path(filesFile)); err != nil {
			return nil, err
		}
	}
	// Processes beside what was saved are a suspend or a stop that was all but done, or a start that ran no command.
	saved := runtime.Suspended(dir) || fsutil.Exists(s.path(filesFile))
	if err != nil || saved || !fsutil.Exists(s.path(startedFile)) {
		return nil, tidy(dir)
	}
	if s.cell, err = jail.Find(s.path(runFolder)); err != nil {
		return nil, err
	} else if s.cell == nil || len(s.cell.Group.Processes()) == 0 {
		return nil, tidy(dir)
	}
	if s.console, err = watchConsole(dir, s.cell.Group); err != nil {
		return nil, err
	}
	return s, s.remove(savingFolder, savingFiles)
}

func (r *Runtime) open(dir string) (*sandbox, error) {
	description, err := runtime.Describe(dir)
	return &sandbox{dir: dir, users: r.users, size: description.Size}, err
}

// tidy ends the machine's processes, and removes what only they needed.
func tidy(dir string) error { return jail.Clear(filepath.Join(dir, runFolder)) }
