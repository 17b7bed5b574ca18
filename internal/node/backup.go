package node

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/hutch-sandbox/hutch/internal/datadir"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/gateway"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/runtime/microvm"
)

// backupPauseFile is in the folder of a machine that a backup has paused, so that the next server lets it run on.
const backupPauseFile = runtime.RunFolder + "/paused-for-backup"

// SandboxCopy is how BackUpSandbox went.
type SandboxCopy struct {
	// Live says that the sandbox was in memory. Its copy is suspended.
	Live bool
	// Failure is why the stage lacks the sandbox. It is no failure of the backup's, since a guest may have brought it about.
	Failure error
}

// BackUpSandbox copies one, in any state, into a stage. It also copies the volumes that it writes to, as of the same moment.
func (n *Node) BackUpSandbox(ctx context.Context, id string, spec Spec, stage datadir.Dir) (c SandboxCopy, _ error) {
	rt, err := n.runtimes.Of(spec.Runtime)
	if err != nil {
		return c, err
	}
	source, dir := n.dir(id), filepath.Join(stage.Sandboxes(), id)
	r := n.resident(id)
	if c.Live = r != nil; !c.Live && !rt.HasFiles(source) {
		return c, n.backUpWritten(ctx, id, spec, stage, false)
	} else if err := os.MkdirAll(dir, 0o700); err != nil {
		return c, classify(err)
	}
	if c.Live {
		c.Failure, err = n.backUpResident(ctx, id, r, spec, stage, dir)
	} else {
		c.Failure, err = cmp.Or(gateway.CopyGuestRecords(source, dir), rt.Copy(ctx, dir, source)), n.backUpWritten(ctx, id, spec, stage, false)
	}
	switch {
	case err != nil, ctx.Err() != nil, lacksRoom(c.Failure):
		return c, classify(cmp.Or(err, ctx.Err(), c.Failure))
	case c.Failure != nil:
		c.Failure = errors.New(withoutFolder(source, classify(c.Failure)))
		return c, os.RemoveAll(dir)
	default:
		return c, classify(cmp.Or(runtime.WriteLimits(dir, spec.Runtime, spec.Limits), runtime.WriteVolumes(dir, spec.Volumes),
			gateway.CopySandboxRecords(source, dir), microvm.DropCaches(dir)))
	}
}

func (n *Node) backUpResident(ctx context.Context, id string, r *resident, spec Spec, stage datadir.Dir, dir string) (failure, err error) {
	if !r.paused.Load() {
		if err := os.WriteFile(filepath.Join(n.dir(id), backupPauseFile), nil, 0o600); err != nil {
			return nil, err
		}
	}
	finish, failure := n.capture(ctx, id, r, dir, false)
	if failure != nil {
		_ = os.RemoveAll(dir) // first, since the guest may need the room
	}
	switch {
	case n.resident(id) == nil:
		err = n.backUpWritten(ctx, id, spec, stage, false)
	case r.paused.Load():
		if err = r.machine.SyncVolumes(); err == nil {
			err = n.backUpWritten(ctx, id, spec, stage, true)
		}
	case slices.ContainsFunc(spec.Volumes.All(), func(v runtime.Volume) bool { return !v.ReadOnly }):
		err = failure
	}
	if err := n.endBackupPause(ctx, id, r); err != nil {
		n.log.Warn("a sandbox does not answer after its backup", "sandbox", id, "error", err)
	}
	if failure == nil && err == nil {
		failure = finish()
	}
	return failure, err
}

func (n *Node) endBackupPause(ctx context.Context, id string, r *resident) error {
	marker := filepath.Join(n.dir(id), backupPauseFile)
	if !fsutil.Exists(marker) {
		return nil
	}
	err := r.resume(ctx, connectTimeout)
	if errors.Is(err, context.Canceled) { // this server is stopping
		return err
	}
	return errors.Join(err, os.RemoveAll(marker))
}

func (n *Node) backUpWritten(ctx context.Context, id string, spec Spec, stage datadir.Dir, held bool) error {
	for _, volume := range spec.Volumes.All() {
		if volume.ReadOnly {
			continue
		} else if err := backUpImage(ctx, filepath.Join(n.dir(id), volume.Image), stage, held); err != nil {
			return err
		}
	}
	return nil
}

// BackUpVolume copies one that no live machine writes to, unless the stage has it.
func (n *Node) BackUpVolume(ctx context.Context, id string, kind runtime.Kind, stage datadir.Dir) error {
	return backUpImage(ctx, n.imagePath(id, kind), stage, false)
}

// backUpImage waits for the host's kernel to finish with a volume, unless a paused machine holds that.
func backUpImage(ctx context.Context, path string, stage datadir.Dir, held bool) error {
	target := filepath.Join(stage.Volumes(), filepath.Base(path))
	if fsutil.Exists(target) || !fsutil.Exists(path) {
		return nil
	} else if !held {
		image, err := runtime.OpenImage(ctx, path, true)
		if err != nil {
			return err
		}
		defer image.Close()
	}
	return classify(cmp.Or(os.MkdirAll(stage.Volumes(), 0o700), fsutil.Clone(path, target)))
}

// BackUpSnapshot links one's files, if it has any yet.
func (n *Node) BackUpSnapshot(id string, stage datadir.Dir) error {
	dir := filepath.Join(stage.Snapshots(), id)
	return classify(n.snapshots.change(id, func(source string) error {
		return cmp.Or(fsutil.ShareTree(source, dir), microvm.DropCaches(dir))
	}))
}

// BackUpRest links the keys, what setup made, and the templates. It comes last, since the rest may refer to any of those.
func (n *Node) BackUpRest(stage datadir.Dir) error {
	unlock, err := fsutil.TryLock(n.data.SetupLock())
	if errors.Is(err, fsutil.ErrLocked) {
		return errs.New(errs.Conflict, "`hutch setup` is changing the data folder: back it up once that has ended")
	} else if err != nil {
		return err
	}
	defer unlock()
	for _, name := range []func(datadir.Dir) string{
		datadir.Dir.AdminToken, datadir.Dir.SecretsKey, datadir.Dir.GatewayAuthority,
		datadir.Dir.SetupRecord, datadir.Dir.InterpreterRecord, datadir.Dir.Firecracker, datadir.Dir.Kernels,
	} {
		err = cmp.Or(err, fsutil.ShareTree(name(n.data), name(stage)))
	}
	// A root image is a cache, but costs nothing where a machine has brought it along.
	var staged []os.FileInfo
	for _, folder := range []string{stage.Sandboxes(), stage.Snapshots()} {
		eachFile(folder, func(_ string, info fs.FileInfo) { staged = append(staged, info) })
	}
	return classify(cmp.Or(err, n.templates.ShareWith(stage.Templates(), staged)))
}
