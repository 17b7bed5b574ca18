package guest

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/hutch-sandbox/hutch/internal/wire"
)

const (
	maxTreeEntries = 5_000_000
	maxEntryBytes  = 4096 // of a name, and of a link's target
)

// Unpacked counts what a guest made of an archive.
type Unpacked struct {
	Entries, Skipped int
	Bytes            int64
}

// PutTree unpacks a tar archive into a directory, which it makes if need be. An archive that can block must be Interruptible.
func (c *Client) PutTree(ctx context.Context, dir wire.File, archive io.Reader) (Unpacked, error) {
	f, err := c.beginOnFile(ctx, wire.OpPutTree, dir, wire.FilesRequest{})
	if err != nil {
		return Unpacked{}, err
	}
	reply, err := f.upload(archive)
	if err == nil && (reply.Entries < 0 || reply.Skipped < 0 || reply.Bytes < 0) {
		err = violation("an impossible count of files")
	}
	return Unpacked{Entries: reply.Entries, Skipped: reply.Skipped, Bytes: reply.Bytes}, err
}

// GetTree writes a directory as a tar archive, to the writer that begin returns. That is told the guest's estimate of the
// archive's size.
//
// The archive is written anew here, so that it is safe for any tar program: it has only directories, regular files and
// symbolic links, with no owners or setuid bits; no name comes twice, leads out, or passes through a link. After a failure
// it has no end.
func (c *Client) GetTree(ctx context.Context, dir wire.File, begin func(aboutBytes int64) io.Writer) error {
	f, err := c.beginOnFile(ctx, wire.OpGetTree, dir, wire.FilesRequest{})
	if err != nil {
		return err
	}
	defer f.end()
	out := &sink{w: begin(max(f.reply.Bytes, 0))}
	err = relayTree(out, f, func() bool { return f.err != nil })
	switch {
	case err == nil:
		return nil
	case out.err != nil:
		return out.err
	case f.err != nil && f.err != io.EOF: //nolint:errorlint // one that is wrapped is a failure
		return f.err
	}
	return violation("%s", PlainText(err.Error()))
}

// sink remembers a failure of the caller's writer, which is no fault of the guest.
type sink struct {
	w   io.Writer
	err error
}

func (s *sink) Write(p []byte) (n int, err error) {
	n, s.err = s.w.Write(p)
	return n, s.err
}

// relayTree asks exhausted whether a read of r has failed, as the tar reader takes any end between two entries for a true one.
func relayTree(w io.Writer, r io.Reader, exhausted func() bool) error {
	in, out, buffer := tar.NewReader(r), tar.NewWriter(w), make([]byte, wire.MaxDataBytes)
	var order treeOrder
	for range maxTreeEntries {
		header, err := in.Next()
		if errors.Is(err, io.EOF) && !exhausted() {
			if n, err := r.Read(buffer); n > 0 || err != io.EOF {
				return errors.New("an archive that goes on after its end")
			}
			return out.Close()
		} else if err != nil {
			return errors.New("an archive that is damaged or cut short")
		}
		plain, err := plainHeader(header)
		if err != nil {
			return err
		} else if !order.admit(plain.Name, plain.Typeflag == tar.TypeDir) {
			return errors.New("an archive with a name that is out of place")
		}
		if err := out.WriteHeader(plain); err != nil {
			return err
		}
		if _, err := io.CopyBuffer(out, in, buffer); err != nil {
			return err
		}
	}
	return errors.New("an archive with too many entries")
}

func plainHeader(h *tar.Header) (*tar.Header, error) {
	plain := &tar.Header{Typeflag: h.Typeflag, Name: h.Name, Mode: h.Mode & int64(fs.ModePerm), ModTime: h.ModTime.Truncate(time.Second)}
	for key := range h.PAXRecords {
		// A few bytes could stand for any number of zeros.
		if strings.HasPrefix(key, "GNU.sparse.") {
			return nil, errors.New("an archive with a sparse file")
		}
	}
	switch {
	case len(h.Name) > maxEntryBytes || len(h.Linkname) > maxEntryBytes:
		return nil, errors.New("an archive with a name that is too long")
	case h.Typeflag == tar.TypeReg:
		plain.Size = h.Size
	case h.Typeflag == tar.TypeSymlink:
		plain.Linkname = h.Linkname
	case h.Typeflag != tar.TypeDir:
		return nil, errors.New("an archive with a special file")
	}
	return plain, nil
}

// treeOrder admits names only in the order of a walk. That shows each to be new, and within directories that the archive
// has made, with no memory of any but the last.
type treeOrder struct {
	last      []string
	lastIsDir bool
}

func (o *treeOrder) admit(name string, isDir bool) bool {
	name, slashed := strings.CutSuffix(name, "/")
	names := strings.Split(name, "/")
	parent, base := names[:len(names)-1], names[len(names)-1]
	entered := o.last
	if !o.lastIsDir && len(entered) > 0 {
		entered = entered[:len(entered)-1]
	}
	switch {
	case slashed != isDir:
		return false
	case o.last == nil:
		if name != "." || !isDir {
			return false
		}
	case base == "", base == ".", base == "..", len(parent) == 0, len(parent) > len(entered):
		return false
	case !slices.Equal(parent, entered[:len(parent)]), slices.Compare(names, o.last) <= 0:
		return false
	}
	o.last, o.lastIsDir = names, isDir
	return true
}
