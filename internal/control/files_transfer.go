package control

import (
	"context"
	"errors"
	"io"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/guest"
	"github.com/hutch-sandbox/hutch/internal/store"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

// transfer makes a call whose data is not kept, so that it cannot be repeated. Only ctx bounds how long it takes.
func (c *Control) transfer(ctx context.Context, scope apiv1.Scope, place Place, path string, call func(*guest.Client, wire.File) error) error {
	at, err := c.locate(ctx, scope, place, checkFilePath("path", path))
	if err != nil {
		return err
	}
	err = c.withGuest(ctx, place.Sandbox, func(agent *guest.Client) error { return call(agent, at.file(path)) })
	if !errors.Is(err, guest.ErrDisconnected) {
		return err
	}
	// Interrupting an upload may have ended ctx.
	sandbox, err := c.store.Sandbox(context.WithoutCancel(ctx), place.Sandbox)
	if errors.Is(err, errs.NotFound) || sandbox.State == store.Deleting {
		return notRunning(place.Sandbox, store.Condition{State: store.Deleting})
	}
	return errs.New(errs.Unavailable, "the transfer was cut off, as the sandbox or the server stopped running: start it again").
		With("reason", "transfer_interrupted")
}

// Upload replaces a file with all of content, or not at all. Content that can block must be guest.Interruptible.
func (c *Control) Upload(ctx context.Context, place Place, path string, mode *int, parents bool, content io.Reader) error {
	if err := firstError(c.Permit(ctx, apiv1.ScopeFilesWrite), checkRange("mode", mode, 0, maxFileMode)); err != nil {
		return err
	}
	return c.transfer(ctx, apiv1.ScopeFilesWrite, place, path, func(agent *guest.Client, file wire.File) error {
		return agent.Put(ctx, file, wire.FilesRequest{Mode: mode, Parents: parents}, content)
	})
}

// Download passes consume a span of a file, as guest.Client.Get does.
func (c *Control) Download(ctx context.Context, place Place, path string, span wire.Span, consume func(wire.FileInfo, io.Reader) error) error {
	return c.transfer(ctx, apiv1.ScopeFilesRead, place, path, func(agent *guest.Client, file wire.File) error { return agent.Get(ctx, file, span, consume) })
}

// UploadTree unpacks a tar archive into a directory. An archive that can block must be guest.Interruptible.
func (c *Control) UploadTree(ctx context.Context, place Place, path string, archive io.Reader) (made guest.Unpacked, err error) {
	err = c.transfer(ctx, apiv1.ScopeFilesWrite, place, path, func(agent *guest.Client, dir wire.File) (err error) {
		made, err = agent.PutTree(ctx, dir, archive)
		return err
	})
	return made, err
}

// DownloadTree writes a directory as a tar archive, as guest.Client.GetTree does.
func (c *Control) DownloadTree(ctx context.Context, place Place, path string, begin func(aboutBytes int64) io.Writer) error {
	return c.transfer(ctx, apiv1.ScopeFilesRead, place, path, func(agent *guest.Client, dir wire.File) error { return agent.GetTree(ctx, dir, begin) })
}
