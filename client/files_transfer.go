package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"strconv"

	"github.com/hutch-sandbox/hutch/apiv1"
)

func (f Files) newTransfer(ctx context.Context, method, verb string, query url.Values, body io.Reader) (*http.Request, error) {
	query.Set("user", f.access.User)
	query.Set("cwd", f.access.Cwd)
	return http.NewRequestWithContext(ctx, method, f.client.base.String()+"/v1"+f.path(verb)+"?"+query.Encode(), body)
}

const uploadChunkBytes = 256 << 10

// uploadBody keeps the transport from closing a reader that is the caller's, and from sending it in small chunks.
type uploadBody struct{ io.Reader }

func (b uploadBody) WriteTo(w io.Writer) (int64, error) {
	// The wrappers hide the methods that would take over the copy.
	return io.CopyBuffer(struct{ io.Writer }{w}, struct{ io.Reader }{b.Reader}, make([]byte, uploadChunkBytes))
}

func upload[Reply any](ctx context.Context, f Files, verb, mediaType string, query url.Values, content io.Reader) (reply Reply, err error) {
	out, err := f.newTransfer(ctx, http.MethodPut, verb, query, uploadBody{content})
	if err != nil {
		return reply, err
	}
	out.Header.Set("Content-Type", mediaType)
	in, err := f.client.send(out, f.client.token)
	if failed, ok := errors.AsType[*url.Error](err); ok && !unreachable(err) {
		return reply, fmt.Errorf("the upload was cut short: %w", failed.Err)
	} else if err != nil {
		return reply, err
	}
	defer in.Body.Close()
	if err := json.NewDecoder(in.Body).Decode(&reply); err != nil {
		return reply, fmt.Errorf("%s does not answer as hutch does: %w", f.client.base.Redacted(), err)
	}
	return reply, nil
}

// Upload replaces a file with all of content, or not at all, and makes missing directories. With a mode of 0 a file keeps
// its own, and a new one gets 0644. An upload is never repeated.
func (f Files) Upload(ctx context.Context, path string, mode fs.FileMode, content io.Reader) error {
	query := url.Values{"path": {path}, "parents": {"true"}}
	if mode.Perm() != 0 {
		query.Set("mode", strconv.FormatUint(uint64(mode.Perm()), 8))
	}
	_, err := upload[apiv1.WriteFileResponse](ctx, f, "upload", "application/octet-stream", query, content)
	return err
}

// UploadTree unpacks a tar archive into a directory, which it makes if need be.
func (f Files) UploadTree(ctx context.Context, path string, archive io.Reader) (apiv1.UploadTreeResponse, error) {
	return upload[apiv1.UploadTreeResponse](ctx, f, "upload_tree", "application/x-tar", url.Values{"path": {path}}, archive)
}

// Download is content on its way from a sandbox. It gives io.EOF only once all of it has arrived. The caller must close it.
type Download struct {
	// SizeBytes is exact for a file, and an estimate for a tree.
	SizeBytes int64
	// Mode has a file's permission bits.
	Mode fs.FileMode

	body io.ReadCloser
}

func (d *Download) Read(p []byte) (int, error) {
	n, err := d.body.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = cutShort(err)
	}
	return n, err
}

func cutShort(cause error) error {
	return fmt.Errorf("the download was cut short (%w): the sandbox may have stopped, or a file shrunk; the server's log says why", cause)
}

// Close ends the transfer.
func (d *Download) Close() error { return d.body.Close() }

// Download reads a file of any size.
func (f Files) Download(ctx context.Context, path string) (*Download, error) {
	return f.download(ctx, "download", path, "")
}

// DownloadRange reads length bytes of a file, or up to its end. An offset at or beyond the end is an error.
func (f Files) DownloadRange(ctx context.Context, path string, offset, length int64) (*Download, error) {
	if offset < 0 || length <= 0 {
		return nil, errors.New("a range needs an offset of 0 or more, and a length of 1 or more")
	}
	return f.download(ctx, "download", path, fmt.Sprintf("bytes=%d-%d", offset, min(uint64(offset)+uint64(length)-1, 1<<63-1)))
}

// DownloadTree reads a directory as a tar archive. Its symbolic links may point anywhere.
func (f Files) DownloadTree(ctx context.Context, path string) (*Download, error) {
	return f.download(ctx, "download_tree", path, "")
}

func (f Files) download(ctx context.Context, verb, path, span string) (*Download, error) {
	out, err := f.newTransfer(ctx, http.MethodGet, verb, url.Values{"path": {path}}, nil)
	if err != nil {
		return nil, err
	}
	if span != "" {
		out.Header.Set("Range", span)
	}
	in, err := f.client.send(out, f.client.token) //nolint:bodyclose // the Download closes it
	if failed, ok := errors.AsType[*url.Error](err); ok && !unreachable(err) {
		return nil, cutShort(failed.Err)
	} else if err != nil {
		return nil, err
	}
	// Each of these headers comes with only one of the two kinds of download.
	estimate, _ := strconv.ParseInt(in.Header.Get(apiv1.HeaderEstimatedLength), 10, 64)
	mode, _ := strconv.ParseUint(in.Header.Get(apiv1.HeaderFileMode), 8, 32)
	return &Download{SizeBytes: max(in.ContentLength, estimate), Mode: fs.FileMode(mode).Perm(), body: in.Body}, nil
}
