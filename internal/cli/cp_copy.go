package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/client"
	"github.com/hutch-sandbox/hutch/internal/tree"
)

// copier copies between this machine and a sandbox. Where a copy lands here follows from the user's two paths alone: the
// guest names only what is inside a directory, and that is unpacked within it.
type copier struct {
	api    *client.Client
	id     string
	access apiv1.FileAccess
	maxMiB uint32
}

// locate reads a leading ~, which no shell expands after "ID:".
func (c copier) locate(guestPath string) (client.Files, string) {
	if guestPath == "~" || strings.HasPrefix(guestPath, "~/") {
		c.access.Cwd, guestPath = ".", "."+guestPath[1:] // a relative cwd starts at the user's home
	}
	return c.api.Files(c.id, c.access), guestPath
}

// advise adds a way out to the guest's refusal of a path.
func advise(guestPath string, err error) error {
	refusal, refused := errors.AsType[*apiv1.Error](err)
	switch {
	case !refused:
	case refusal.Detail("reason") == apiv1.ReasonPermissionDenied:
		return fmt.Errorf("%w: choose another path, or another --user", err)
	case refusal.Detail("reason") == apiv1.ReasonPathNotFound && strings.ContainsAny(guestPath, "*?"):
		return fmt.Errorf("%w: wildcards are not expanded in a sandbox, so name each file or their directory", err)
	}
	return err
}

// namesDirectory is for a path that could name nothing else.
func namesDirectory(name string) bool {
	return strings.HasSuffix(name, "/") || ownName(name) == ""
}

func isLocalDirectory(name string) bool {
	info, err := os.Stat(name)
	return namesDirectory(name) || err == nil && info.IsDir()
}

// ownName is the name that a source has in a directory. It is empty for one such as DIR/., which stands for its content.
func ownName(source string) string {
	if name := path.Base(source); name != "." && name != ".." && name != "/" {
		return name
	}
	return ""
}

func (c copier) in(ctx context.Context, from, to string) error {
	if from == standardStream {
		return untilDone(ctx, func() error { return c.upload(ctx, to, 0, &bulkFile{file: os.Stdin}, 0) })
	}
	info, err := os.Stat(from)
	if err != nil {
		return err
	}
	if name := ownName(from); name != "" && c.isDirectory(ctx, to) {
		to = strings.TrimSuffix(to, "/") + "/" + name
	}
	if info.IsDir() {
		return c.uploadTree(ctx, from, to)
	}
	return untilDone(ctx, func() error {
		file, err := os.Open(from)
		if err != nil {
			return err
		}
		defer file.Close()
		if !info.Mode().IsRegular() { // a pipe's mode says nothing of its data
			return c.upload(ctx, to, 0, file, 0)
		}
		return c.upload(ctx, to, info.Mode(), file, info.Size())
	})
}

// untilDone heeds ctx even while a pipe blocks work.
func untilDone(ctx context.Context, work func() error) error {
	done := make(chan error, 1)
	go func() { done <- work() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// isDirectory follows links. Whatever keeps it from knowing will fail the copy too.
func (c copier) isDirectory(ctx context.Context, guestPath string) bool {
	files, guestPath := c.locate(guestPath)
	if namesDirectory(guestPath) {
		return true
	}
	info, err := files.Stat(ctx, guestPath+"/.")
	return err == nil && info.FileType == apiv1.FileDirectory
}

func (c copier) upload(ctx context.Context, to string, mode fs.FileMode, content io.Reader, sizeBytes int64) error {
	shown := showProgress(content, to, sizeBytes)
	defer shown.end()
	files, to := c.locate(to)
	return advise(to, files.Upload(ctx, to, mode, shown))
}

func (c copier) uploadTree(ctx context.Context, from, to string) error {
	size, err := tree.Measure(ctx, from)
	if err != nil {
		return err
	}
	archive, w := io.Pipe()
	packed := make(chan error, 1)
	go func() {
		buffered := bufio.NewWriterSize(w, 64<<10)
		err := cmp.Or(tree.Pack(ctx, buffered, from), buffered.Flush())
		packed <- err
		_ = w.CloseWithError(err) // never fails
	}()
	shown := showProgress(archive, from, size)
	defer shown.end()
	files, to := c.locate(to)
	_, err = files.UploadTree(ctx, to, shown)
	_ = archive.Close() // never fails
	if packErr := <-packed; packErr != nil && !errors.Is(packErr, io.ErrClosedPipe) {
		return packErr
	}
	return advise(to, err)
}

func (c copier) out(ctx context.Context, from, to string) error {
	files, from := c.locate(from)
	download, err := files.Download(ctx, from)
	refusal, refused := errors.AsType[*apiv1.Error](err)
	isTree := refused && refusal.Detail("reason") == apiv1.ReasonNotAFile && !isStream(to)
	if isTree {
		var treeErr error
		download, treeErr = files.DownloadTree(ctx, from)
		// What is neither a file nor a directory is better told by the first refusal.
		if refusal, refused = errors.AsType[*apiv1.Error](treeErr); !refused || refusal.Detail("reason") != apiv1.ReasonNotAFile {
			err = treeErr
		}
	}
	if err != nil {
		return advise(from, err)
	}
	defer download.Close()
	if isStream(to) {
		return untilDone(ctx, func() error { return writeStream(to, download) })
	}
	shown := showProgress(download, from, download.SizeBytes)
	defer shown.end()
	maxBytes := int64(c.maxMiB) << 20
	switch dir, name := landing(from, to); {
	case isTree:
		err = saveTree(dir, name, shown, maxBytes)
	case maxBytes > 0 && download.SizeBytes > maxBytes:
		err = tree.ErrTooLarge
	case download.SizeBytes < 0 || name == "":
		err = fmt.Errorf("%s did not arrive as a file of known size", from)
	default:
		err = saveFile(dir, name, download.Mode, shown)
	}
	if errors.Is(err, tree.ErrTooLarge) {
		return fmt.Errorf("%s has more than %d MiB: raise --%s", from, c.maxMiB, maxCopyFlag)
	}
	return err
}

// isStream is for a destination that is written to rather than replaced. It follows no link but the system's own, since a
// guest may have sent one.
func isStream(to string) bool {
	if to == standardStream || to == "/dev/stdout" || to == "/dev/stderr" || path.Dir(to) == "/dev/fd" {
		return true
	}
	info, err := os.Lstat(to)
	return err == nil && info.Mode()&(fs.ModeCharDevice|fs.ModeNamedPipe) != 0
}

func writeStream(to string, content io.Reader) (err error) {
	out := exactStdout()
	if to != standardStream && to != "/dev/stdout" {
		if out, err = os.OpenFile(to, os.O_WRONLY|os.O_APPEND, 0); err != nil {
			return err
		}
		defer func() { err = cmp.Or(err, out.Close()) }()
	}
	_, err = io.Copy(out, content)
	return err
}

// landing returns the directory that the user named, and the name in it that the copy gets. That is empty if the copy is
// the directory's content.
func landing(from, to string) (dir, name string) {
	if isLocalDirectory(to) {
		return to, ownName(from)
	}
	dir, name = path.Split(to)
	return cmp.Or(dir, "."), name
}

// openLanding opens dir, and refuses a name in it that has another type. A link there may be one that a guest sent before.
func openLanding(dir, name string, want fs.FileMode, wantText string) (*os.Root, error) {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	if info, err := root.Lstat(name); err == nil && info.Mode().Type() != want {
		_ = root.Close()
		return nil, fmt.Errorf("%s is in the way, as it is not a %s: remove it, or name another destination", path.Join(dir, name), wantText)
	}
	return root, nil
}

func saveFile(dir, name string, mode fs.FileMode, content io.Reader) error {
	root, err := openLanding(dir, name, 0, "regular file")
	if err != nil {
		return err
	}
	defer root.Close()
	return tree.WriteFile(root, name, mode, content)
}

func saveTree(dir, name string, archive io.Reader, maxBytes int64) error {
	name = cmp.Or(name, ".")
	parent, err := openLanding(dir, name, fs.ModeDir, "directory")
	if err != nil {
		return err
	}
	defer parent.Close()
	if err := parent.MkdirAll(name, 0o777); err != nil {
		return err
	}
	root, err := parent.OpenRoot(name)
	if err != nil {
		return err
	}
	defer root.Close()
	_, err = tree.Unpack(root, archive, tree.Options{MaxBytes: maxBytes})
	return err
}
