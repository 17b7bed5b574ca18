package control

import (
	"context"
	"errors"
	"io"
	"sync/atomic"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/guest"
	"github.com/hutch-sandbox/hutch/internal/store"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

// transfer makes a call whose data is not kept, so that it cannot be repeated. Only ctx bounds how long it takes.
func (c *Control) transfer(
	ctx context.Context, scope apiv1.Scope, action string, place Place, path string, call func(*guest.Client, wire.File, *tally) error, checks ...error,
) (err error) {
	at, err := c.locate(ctx, scope, place, append(checks, checkFilePath("path", path))...)
	if err != nil {
		return err
	}
	var moved tally
	defer func() { c.recordFile(ctx, at, action, path, moved.Load(), err) }()
	id, file, release, err := c.occupy(ctx, at, path)
	if err != nil {
		return err
	}
	defer release()
	err = c.withGuest(ctx, id, func(agent *guest.Client) error { return call(agent, file, &moved) })
	if !errors.Is(err, guest.ErrDisconnected) {
		return c.masksIn(id).failure(err)
	}
	// Interrupting an upload may have ended ctx.
	sandbox, err := c.store.Sandbox(context.WithoutCancel(ctx), id)
	if errors.Is(err, errs.NotFound) || sandbox.State == store.Deleting {
		return notRunning(id, store.Condition{State: store.Deleting})
	}
	return errs.New(errs.Unavailable, "the transfer was cut off, as the sandbox or the server stopped running: start it again").
		With("reason", "transfer_interrupted")
}

// UploadOptions qualify Upload.
type UploadOptions struct {
	Mode    *int
	Parents bool
	// Attributes are extended ones, named without their "user.".
	Attributes map[string]string
}

// Upload replaces a file with all of content, or not at all. Content that can block must be guest.Interruptible.
func (c *Control) Upload(ctx context.Context, place Place, path string, o UploadOptions, content io.Reader) error {
	return c.transfer(ctx, apiv1.ScopeFilesWrite, "file.upload", place, path, func(agent *guest.Client, file wire.File, moved *tally) error {
		return agent.Put(ctx, file, wire.FilesRequest{Mode: o.Mode, Parents: o.Parents, Attributes: o.Attributes}, moved.reader(content))
	}, checkRange("mode", o.Mode, 0, maxFileMode), attributeLimits.check("metadata", o.Attributes))
}

// Download passes consume a span of a file, as guest.Client.Get does.
func (c *Control) Download(ctx context.Context, place Place, path string, span wire.Span, consume func(wire.FileInfo, io.Reader) error) error {
	return c.transfer(ctx, apiv1.ScopeFilesRead, "file.download", place, path, func(agent *guest.Client, file wire.File, moved *tally) error {
		return agent.Get(ctx, file, span, func(info wire.FileInfo, content io.Reader) error { return consume(info, moved.reader(content)) })
	})
}

// UploadTree unpacks a tar archive into a directory. An archive that can block must be guest.Interruptible.
func (c *Control) UploadTree(ctx context.Context, place Place, path string, archive io.Reader) (made guest.Unpacked, err error) {
	err = c.transfer(ctx, apiv1.ScopeFilesWrite, "file.upload_tree", place, path, func(agent *guest.Client, dir wire.File, moved *tally) (err error) {
		made, err = agent.PutTree(ctx, dir, moved.reader(archive))
		return err
	})
	return made, err
}

// DownloadTree writes a directory as a tar archive, as guest.Client.GetTree does.
func (c *Control) DownloadTree(ctx context.Context, place Place, path string, begin func(aboutBytes int64) io.Writer) error {
	return c.transfer(ctx, apiv1.ScopeFilesRead, "file.download_tree", place, path, func(agent *guest.Client, dir wire.File, moved *tally) error {
		return agent.GetTree(ctx, dir, func(aboutBytes int64) io.Writer { return io.MultiWriter(begin(aboutBytes), moved) })
	})
}

// tally counts the bytes of a transfer on the host, where the guest has no say.
type tally struct{ atomic.Int64 }

func (t *tally) Write(p []byte) (int, error) {
	t.Add(int64(len(p)))
	return len(p), nil
}

// reader is guest.Interruptible if source is.
func (t *tally) reader(source io.Reader) io.Reader {
	counted := io.TeeReader(source, t)
	if interruptible, is := source.(guest.Interruptible); is {
		return interruptedReader{counted, interruptible}
	}
	return counted
}

type interruptedReader struct {
	io.Reader
	source guest.Interruptible
}

func (r interruptedReader) Interrupt() { r.source.Interrupt() }
