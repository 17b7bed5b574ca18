// Package setup prepares a data folder: the guest kernel, the template "base" and, on request, Firecracker and the
// template "code-interpreter".
//
// Packages come from the distribution's own entries among the host's apt sources. apt runs with private lists and
// settings, so nothing on the host changes.
package setup

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/hutch-sandbox/hutch/internal/datadir"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/image"
)

const (
	workFolder = "setup.tmp"
	lockPoll   = 50 * time.Millisecond
)

// Options say where the kernel and the template come from. A part that no option names stays as it is, or comes
// from the distribution if it is missing.
type Options struct {
	Data       datadir.Dir
	Kernel     string    // a bzImage or vmlinux
	Modules    string    // Kernel's lib/modules/<release>
	RootFS     string    // a tar of the template's files
	FromRecord string    // a record whose package versions to use
	Rebuild    bool      // make both parts even if they are in place
	Progress   io.Writer // may be nil
}

// job is one call of Run or Interpreter, which holds the setup lock.
type job struct {
	Options
	plan
	progress *progress
	work     string
	apt      *apt // nil unless the plan needs it
}

// Run makes whatever is missing or out of date, and returns the record of what the data folder now holds.
func Run(ctx context.Context, o Options) (record Record, err error) {
	err = withJob(ctx, o, func(j *job) (err error) {
		if j.plan, err = makePlan(o); err != nil {
			return err
		} else if err := j.checkHost(); err != nil {
			return err
		}
		record, err = j.run(ctx)
		return err
	})
	return record, err
}

// withJob holds the setup lock and an empty work folder for do.
func withJob(ctx context.Context, o Options, do func(*job) error) error {
	if err := o.Data.Create(); err != nil {
		return errs.New(errs.Precondition, "cannot make the data folder (%w): run as root, or give --data", err)
	}
	j := &job{Options: o, progress: newProgress(o.Progress), work: filepath.Join(string(o.Data), workFolder)}
	unlock, err := lock(ctx, o.Data.SetupLock(), j.progress)
	if err != nil {
		return err
	}
	defer unlock()
	// A killed run may have left the folder.
	if err := errors.Join(os.RemoveAll(j.work), os.Mkdir(j.work, 0o700)); err != nil {
		return err
	}
	return errors.Join(do(j), os.RemoveAll(j.work))
}

func (j *job) run(ctx context.Context) (record Record, err error) {
	if j.needsApt() {
		if err := j.prepareApt(ctx); err != nil {
			return Record{}, err
		}
	}
	record = j.previous
	record.Format = recordFormat
	if j.kernelFrom != kept {
		if record.Kernel, err = j.makeKernel(ctx); err != nil {
			return Record{}, err
		}
		// The older kernel is gone. Should the template fail, the next run must not take the new one for damage.
		if j.previous.Format != 0 {
			if err := fsutil.WriteJSON(j.Data.SetupRecord(), record); err != nil {
				return Record{}, err
			}
		}
	}
	if j.templateFrom != kept {
		if record.Template, err = j.makeTemplate(ctx); err != nil {
			return Record{}, err
		}
	}
	if err := j.publishTemplate(ctx, record.Template.Digest, "base", "seed"); err != nil {
		return Record{}, err
	}
	if err := fsutil.WriteJSON(j.Data.SetupRecord(), record); err != nil {
		return Record{}, err
	}
	if j.wanted != nil {
		j.compareDigest("kernel", record.Kernel.Digest, j.wanted.Kernel.Digest)
		j.compareDigest("template", record.Template.Digest, j.wanted.Template.Digest)
	}
	j.progress.say("ready: kernel %s, template base %s", record.Kernel.Release, record.Template.Digest)
	return record, nil
}

// prepareApt checks every recorded version at once, so that a missing one is reported before any long work.
func (j *job) prepareApt(ctx context.Context) (err error) {
	j.progress.say("reading the host's package sources")
	if j.apt, err = openApt(ctx, j.work, j.progress); err != nil || j.wanted == nil {
		return err
	}
	if j.kernelFrom == distribution {
		err = j.apt.checkAvailable(ctx, j.wanted.Kernel.Packages)
	}
	if err == nil && j.templateFrom == distribution {
		err = j.apt.checkAvailable(ctx, j.wanted.Template.Packages)
	}
	return err
}

// publishTemplate tags last, so that a name never points at a template that cannot be unpacked.
func (j *job) publishTemplate(ctx context.Context, digest string, names ...string) error {
	store := image.NewStore(j.Data.Templates())
	template, err := store.Get(digest)
	if err != nil {
		return err
	}
	if !store.HasRootImage(template) {
		j.progress.say("template: making the root image")
	}
	if _, err := store.RootImage(ctx, template); err != nil {
		return err
	}
	for _, name := range names {
		err = errors.Join(err, store.Tag(name, digest))
	}
	return err
}

func (j *job) compareDigest(part, got, recorded string) {
	if got != recorded {
		j.progress.say("warning: the %s's digest differs from the record's: it is %s, not %s", part, got, recorded)
	}
}

// lock polls, because flock cannot be cancelled.
func lock(ctx context.Context, path string, progress *progress) (unlock func(), err error) {
	for first := true; ; first = false {
		unlock, err := fsutil.TryLock(path)
		switch {
		case errors.Is(err, os.ErrPermission):
			return nil, errs.New(errs.Precondition, "cannot write to the data folder (%w): run as root", err)
		case !errors.Is(err, fsutil.ErrLocked):
			return unlock, err
		case first:
			progress.say("waiting for another `hutch setup` to finish")
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(lockPoll):
		}
	}
}
