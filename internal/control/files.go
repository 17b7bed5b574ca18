package control

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/guest"
	"github.com/hutch-sandbox/hutch/internal/store"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

// The limits of calls on files. docs/files.md lists them.
const (
	maxInlineBytes  = 16 << 20 // of a read, a write, and a batch
	maxBatchEntries = 10_000
	maxListDepth    = 256
	// fileCallTimeout bounds a call that no client paces, as an agent's heartbeats could keep it open for ever.
	fileCallTimeout = 10 * time.Minute
)

// Place is where a call's paths start, and whose permissions apply. User and Dir default as a command's do.
type Place struct {
	Sandbox, User, Dir string
	// Privileged lifts the permissions, and leaves User as the owner of what is made. Any caller could ask for root.
	Privileged bool `json:",omitempty"`
	// Detailed has descriptions come with wire.FileDetails.
	Detailed bool `json:",omitempty"`
	// Volume, a name or an ID, stands in place of Sandbox. Its top folder is /, and its scopes apply in place of those for files.
	Volume string
}

func (p Place) check() error {
	return firstError(
		sandboxID.check("sandbox_id", p.Sandbox),
		checkText("user", p.User, maxUserBytes), checkUTF8("user", p.User),
		checkText("cwd", p.Dir, maxPathBytes), checkUTF8("cwd", p.Dir),
	)
}

func checkFilePath(field, path string) error {
	return firstError(checkPath(field, path), checkUTF8(field, path))
}

// checkUTF8 refuses what would reach the agent as another name.
func checkUTF8(field, text string) error {
	if !utf8.ValidString(text) {
		return errs.Field(field, "must be UTF-8")
	}
	return nil
}

// site is a place that the caller has been found to be allowed in, with its defaults filled in.
type site struct {
	Place
	who *caller
	// These two are for a place in a volume.
	volume store.Volume
	writes bool
}

// locate gives a site, unless the caller is not allowed there or one of the request's checks has failed.
func (c *Control) locate(ctx context.Context, scope apiv1.Scope, place Place, checks ...error) (site, error) {
	if place.Volume != "" {
		return c.locateVolume(ctx, scope == apiv1.ScopeFilesWrite, place, checks...)
	} else if err := firstError(c.Permit(ctx, scope), firstError(checks...), place.check()); err != nil {
		return site{}, err
	}
	who, sandbox, err := c.permitOn(ctx, scope, place.Sandbox)
	place.User, place.Dir = cmp.Or(place.User, sandbox.User), cmp.Or(place.Dir, sandbox.WorkDir)
	return site{Place: place, who: who}, err
}

func (s site) file(path string) wire.File {
	return wire.File{Path: path, Dir: s.Dir, User: s.User, Privileged: s.Privileged, Detailed: s.Detailed}
}

// recordFile notes a transfer, with the bytes that it moved.
func (c *Control) recordFile(ctx context.Context, at site, action, path string, size int64, failure error) {
	c.record(ctx, at.Sandbox, action, failure, details{"path": path, "cwd": at.Dir, "user": at.User, "volume": at.Volume, "bytes": decimal(size)})
}

// onFile makes a call that is safe to repeat.
func (c *Control) onFile(ctx context.Context, at site, path string, call func(context.Context, *guest.Client, wire.File) error) error {
	sandbox, file, release, err := c.occupy(ctx, at, path)
	if err != nil {
		return err
	}
	defer release()
	ctx, cancel := context.WithTimeoutCause(ctx, fileCallTimeout,
		errs.New(errs.Guest, "the sandbox did not finish the call within %s", fileCallTimeout))
	defer cancel()
	err = c.persist(ctx, sandbox, wakeOrRefuse, func(agent *guest.Client) error { return call(ctx, agent, file) })
	return c.masksIn(sandbox).failure(err)
}

// StatFile describes a file, and a symbolic link rather than its target.
func (c *Control) StatFile(ctx context.Context, place Place, path string) (info wire.FileInfo, err error) {
	at, err := c.locate(ctx, apiv1.ScopeFilesRead, place, checkFilePath("path", path))
	if err != nil {
		return info, err
	}
	err = c.onFile(ctx, at, path, func(ctx context.Context, agent *guest.Client, file wire.File) (err error) {
		info, err = agent.Stat(ctx, file)
		return err
	})
	return info, err
}

// ListFiles describes what is in a directory, and says whether it left some out. A depth of 0 is 1.
func (c *Control) ListFiles(ctx context.Context, place Place, path string, depth int) (entries []wire.FileInfo, truncated bool, err error) {
	at, err := c.locate(ctx, apiv1.ScopeFilesRead, place, checkNotNegative("depth", int64(depth)), checkFilePath("path", path))
	if err != nil {
		return nil, false, err
	}
	err = c.onFile(ctx, at, path, func(ctx context.Context, agent *guest.Client, file wire.File) (err error) {
		entries, truncated, err = agent.List(ctx, file, min(depth, maxListDepth))
		return err
	})
	return entries, truncated, err
}

// ReadFile returns up to length bytes of a file.
func (c *Control) ReadFile(ctx context.Context, place Place, path string, offset int64, length *int) (content []byte, err error) {
	lengthErr := checkRange("length", length, 0, maxInlineBytes)
	if length == nil {
		lengthErr = errs.Field("length", "is required")
	}
	at, err := c.locate(ctx, apiv1.ScopeFilesRead, place, lengthErr, checkNotNegative("offset", offset), checkFilePath("path", path))
	if err != nil {
		return nil, err
	}
	span := wire.Span{Offset: offset, Length: new(int64(*length))}
	err = c.onFile(ctx, at, path, func(ctx context.Context, agent *guest.Client, file wire.File) error {
		return agent.Get(ctx, file, span, func(_ wire.FileInfo, data io.Reader) (err error) {
			content, err = io.ReadAll(data)
			return err
		})
	})
	c.recordFile(ctx, at, "file.read", path, int64(len(content)), err)
	return content, err
}

// FileWrite replaces a file, or adds to its end.
type FileWrite struct {
	File
	Append bool
}

func (w FileWrite) check(prefix string) error {
	// Unknown keys are ignored, so a misspelt one would otherwise empty the file.
	if w.Content == nil {
		return errs.Field(prefix+"data_base64", `is required: for an empty file it is ""`)
	} else if w.Append && w.Mode != nil {
		return errs.Field(prefix+"mode", "cannot be given with append")
	}
	return firstError(checkFilePath(prefix+"path", w.Path), checkRange(prefix+"mode", w.Mode, 0, maxFileMode))
}

// WriteFile makes all of a write, or none of it. With parents it makes missing directories.
func (c *Control) WriteFile(ctx context.Context, key string, place Place, write FileWrite, parents bool) error {
	at, err := c.locate(ctx, apiv1.ScopeFilesWrite, place, write.check(""), checkInline("data_base64", len(write.Content)))
	if err != nil {
		return err
	}
	return c.writeFiles(ctx, "write", key, at, []FileWrite{write}, parents)
}

// WriteFiles makes writes in order, and stops at the first that fails. A repeat with the same key goes on from there.
func (c *Control) WriteFiles(ctx context.Context, key string, place Place, writes []FileWrite, parents bool) error {
	at, err := c.locate(ctx, apiv1.ScopeFilesWrite, place, checkWrites(writes))
	if err != nil {
		return err
	}
	return c.writeFiles(ctx, "write_batch", key, at, writes, parents)
}

func checkWrites(writes []FileWrite) error {
	if len(writes) > maxBatchEntries {
		return errs.Field("entries", "has %d entries, and the limit is %d", len(writes), maxBatchEntries)
	}
	total := 0
	for i, write := range writes {
		if err := write.check(fmt.Sprintf("entries[%d].", i)); err != nil {
			return err
		}
		total += len(write.Content)
	}
	return checkInline("entries", total)
}

func checkInline(field string, size int) error {
	if size > maxInlineBytes {
		return errs.New(errs.TooLarge, "%s: has %d bytes, and the limit is %d: files:upload takes any size", field, size, maxInlineBytes).
			With("field", field)
	}
	return nil
}

func (c *Control) writeFiles(ctx context.Context, verb, key string, at site, writes []FileWrite, parents bool) error {
	return fileKeys.with(ctx, at.who.keyScope(verb), key, []any{at.Place, writes, parents}, func(name string) error {
		written := 0
		err := c.onFile(ctx, at, "", func(ctx context.Context, agent *guest.Client, file wire.File) error {
			for ; written < len(writes); written++ {
				write := writes[written]
				file.Path = write.Path
				options := wire.FilesRequest{Once: name + "." + strconv.Itoa(written), Append: write.Append, Mode: write.Mode, Parents: parents}
				if err := agent.Put(ctx, file, options, bytes.NewReader(write.Content)); err != nil {
					return err
				}
			}
			return nil
		})
		var tried []File
		for _, write := range writes[:min(written+1, len(writes))] {
			tried = append(tried, write.File)
		}
		c.recordFiles(ctx, at, "file.write", tried, err)
		return err
	})
}

// recordFiles makes one record of a batch, so that one request cannot add thousands.
func (c *Control) recordFiles(ctx context.Context, at site, action string, files []File, failure error) {
	var paths []string
	var size int64
	for _, file := range files {
		paths, size = append(paths, file.Path), size+int64(len(file.Content))
	}
	if len(paths) == 1 {
		c.recordFile(ctx, at, action, paths[0], size, failure)
	} else if len(paths) > 1 {
		c.record(ctx, at.Sandbox, action, failure,
			details{"paths": inJSON(c.masksIn(at.Sandbox).texts(paths)), "files": decimal(len(paths)), "cwd": at.Dir, "user": at.User, "volume": at.Volume, "bytes": decimal(size)})
	}
}

// MakeDirectory makes a directory. With parents it also makes those above, and is content with one that exists.
func (c *Control) MakeDirectory(ctx context.Context, place Place, path string, parents bool) error {
	at, err := c.locate(ctx, apiv1.ScopeFilesWrite, place, checkFilePath("path", path))
	if err != nil {
		return err
	}
	return c.changeFile(ctx, wire.OpMkdir, "", at, path, wire.FilesRequest{Parents: parents})
}

// RemoveFile removes a file or an empty directory, or with recursive a whole tree.
func (c *Control) RemoveFile(ctx context.Context, place Place, path string, recursive bool) error {
	at, err := c.locate(ctx, apiv1.ScopeFilesWrite, place, checkFilePath("path", path))
	if err != nil {
		return err
	}
	return c.changeFile(ctx, wire.OpRemove, "", at, path, wire.FilesRequest{Recursive: recursive})
}

// RenameFile moves a file or a directory within its file system, in place of what is there.
func (c *Control) RenameFile(ctx context.Context, key string, place Place, oldPath, newPath string) error {
	at, err := c.locate(ctx, apiv1.ScopeFilesWrite, place, checkFilePath("old_path", oldPath), checkFilePath("new_path", newPath))
	if err != nil {
		return err
	}
	return c.changeFile(ctx, wire.OpRename, key, at, oldPath, wire.FilesRequest{NewPath: newPath})
}

var fileActions = map[wire.Op]string{
	wire.OpMkdir: "file.mkdir", wire.OpRemove: "file.remove", wire.OpRename: "file.rename", wire.OpSetAccess: "file.set_access",
}

func (c *Control) changeFile(ctx context.Context, op wire.Op, key string, at site, path string, options wire.FilesRequest) error {
	return fileKeys.with(ctx, at.who.keyScope(string(op)), key, []any{at.Place, path, options}, func(name string) error {
		options.Once = name
		err := c.onFile(ctx, at, path, func(ctx context.Context, agent *guest.Client, file wire.File) error {
			return agent.ChangeFile(ctx, op, file, options)
		})
		if action := fileActions[op]; action != "" {
			c.record(ctx, at.Sandbox, action, err, details{"path": path, "new_path": options.NewPath, "cwd": at.Dir, "user": at.User, "volume": at.Volume})
		}
		return err
	})
}
