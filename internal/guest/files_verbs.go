package guest

import (
	"context"
	"io"
	"slices"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/wire"
)

const (
	// maxPathBytes holds a directory and a path within it, with U+FFFD for each byte that is not UTF-8.
	maxPathBytes = 3 * 2 * 4096
	maxFileMode  = 0o7777
)

var fileTypes = []string{wire.TypeFile, wire.TypeDirectory, wire.TypeSymlink, wire.TypeOther}

func checkPath(path string) error {
	if !strings.HasPrefix(path, "/") || len(path) > maxPathBytes || strings.Contains(path, "\x00") {
		return violation("an impossible path")
	}
	return nil
}

func checkFileInfo(info wire.FileInfo) error {
	if !slices.Contains(fileTypes, info.Type) || info.SizeBytes < 0 || info.Mode > maxFileMode || len(info.Target) > maxPathBytes {
		return violation("an impossible file")
	}
	d := info.Details
	detailBytes := len(d.Owner) + len(d.Group) + len(d.TargetType)
	for name, value := range d.Attributes {
		detailBytes += len(name) + len(value) + 1
	}
	if detailBytes > wire.MaxDetailBytes || len(d.Target) > maxPathBytes || d.TargetMode > maxFileMode {
		return violation("impossible details of a file")
	}
	return checkPath(info.Path)
}

// Stat describes a file, and a symbolic link rather than its target.
func (c *Client) Stat(ctx context.Context, file wire.File) (wire.FileInfo, error) {
	reply, err := c.askOnFile(ctx, wire.OpStat, file, wire.FilesRequest{})
	if err != nil {
		return wire.FileInfo{}, err
	}
	return reply.Entry, checkFileInfo(reply.Entry)
}

// List describes what is in a directory, down to depth, and says whether it left some out.
func (c *Client) List(ctx context.Context, dir wire.File, depth int) (entries []wire.FileInfo, truncated bool, err error) {
	f, err := c.beginOnFile(ctx, wire.OpList, dir, wire.FilesRequest{Depth: depth})
	if err != nil {
		return nil, false, err
	}
	defer f.end()
	return readList(f, checkFileInfo)
}

// ChangeFile makes a call that has no data either way: wire.OpMkdir, wire.OpRemove, wire.OpRename, wire.OpSetAccess, wire.OpMark or wire.OpUntrack.
func (c *Client) ChangeFile(ctx context.Context, op wire.Op, file wire.File, options wire.FilesRequest) error {
	_, err := c.askOnFile(ctx, op, file, options)
	return err
}

// Put writes all of content to a file, or none of it. Content that can block must be Interruptible.
func (c *Client) Put(ctx context.Context, file wire.File, options wire.FilesRequest, content io.Reader) error {
	f, err := c.beginOnFile(ctx, wire.OpPut, file, options)
	if err != nil {
		return err
	}
	_, err = f.upload(content)
	return err
}

// Get passes consume a span of a file. The content has exactly the length that the file's size implies, or else fails.
func (c *Client) Get(ctx context.Context, file wire.File, span wire.Span, consume func(wire.FileInfo, io.Reader) error) error {
	f, err := c.beginOnFile(ctx, wire.OpGet, file, wire.FilesRequest{Span: span})
	if err != nil {
		return err
	}
	defer f.end()
	if err := checkFileInfo(f.reply.Entry); err != nil {
		return err
	}
	_, length := span.Within(f.reply.Entry.SizeBytes)
	return consume(f.reply.Entry, &exactly{data: f, left: length})
}

// exactly holds back its last bytes until it has seen the data's end, so that a reader who counts cannot miss a failure.
type exactly struct {
	data io.Reader
	left int64
}

func (e *exactly) Read(p []byte) (n int, err error) {
	if e.left > 0 {
		n, err = e.data.Read(p[:min(int64(len(p)), e.left)])
		if e.left -= int64(n); err == io.EOF {
			return 0, violation("a file that is shorter than it said")
		} else if err != nil || e.left > 0 {
			return n, err
		}
	}
	if _, err = e.data.Read(make([]byte, 1)); err == nil {
		return 0, violation("a file that is longer than it said")
	} else if err != io.EOF {
		return 0, err
	}
	return n, io.EOF
}
