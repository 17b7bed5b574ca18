package api

import (
	"errors"
	"io"
	"net/http"
	"net/url"
	"strconv"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/control"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/front"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

const tarArchive = "application/x-tar"

var transferRoutes = []route{
	transfer(http.MethodPut, "upload", "uploadFile", "Replace a file with the body, which may have any size.", apiv1.ScopeFilesWrite, uploadFile,
		queryParameter{name: "mode", kind: "string", description: "In octal. By default a file keeps its mode, and a new one gets 644."},
		queryParameter{name: "parents", kind: "boolean", description: "Makes missing directories."},
	).sending(octetStream),
	transfer(http.MethodGet, "download", "downloadFile", "Read a file of any size, or with a Range header a part of it.", apiv1.ScopeFilesRead, downloadFile).
		answering(octetStream),
	transfer(http.MethodPut, "upload_tree", "uploadTree", "Unpack a tar archive into a directory.", apiv1.ScopeFilesWrite, uploadTree).sending(tarArchive),
	transfer(http.MethodGet, "download_tree", "downloadTree", "Read a directory as a tar archive.", apiv1.ScopeFilesRead, downloadTree).answering(tarArchive),
}

// target is what a transfer's query says.
type target struct {
	place control.Place
	path  string
	query url.Values
}

func transfer[Response any](
	method, verb, operationID, summary string, scope apiv1.Scope, handle func(*call, target) (Response, error), more ...queryParameter,
) route {
	return manage(method, filesPath+":"+verb, operationID, summary, scope, 0, http.StatusOK, func(c *call, _ none) (response Response, err error) {
		// URL.Query would drop a pair that it cannot read, and the call would run as another user.
		query, err := url.ParseQuery(c.r.URL.RawQuery)
		if err != nil {
			return response, errs.New(errs.Invalid, "the query cannot be read (%v): percent-encode its values", err)
		}
		return handle(c, target{c.place(apiv1.FileAccess{User: query.Get("user"), Cwd: query.Get("cwd")}), query.Get("path"), query})
	}).withQuery(append([]queryParameter{
		{name: "path", kind: "string", description: "Absolute, or relative to cwd.", required: true},
		{name: "user", kind: "string", description: "Whose permissions apply. The default is the sandbox's."},
		{name: "cwd", kind: "string", description: "Where a relative path starts. The default is a command's directory."},
	}, more...)...)
}

func uploadFile(c *call, t target) (response apiv1.WriteFileResponse, err error) {
	var mode *int
	if t.query.Has("mode") {
		bits, err := strconv.ParseUint(t.query.Get("mode"), 8, 9)
		if err != nil {
			return response, errs.Field("mode", "must be in octal, from 0 to 777")
		}
		mode = new(int(bits))
	}
	parents, err := strconv.ParseBool(t.query.Get("parents"))
	if err != nil && t.query.Has("parents") {
		return response, errs.Field("parents", "must be true or false")
	}
	body, err := c.uploadBody()
	if err != nil {
		return response, err
	}
	err = c.Control.Upload(c.ctx, t.place, t.path, control.UploadOptions{Mode: mode, Parents: parents}, body)
	return apiv1.WriteFileResponse{BytesWritten: body.Bytes}, err
}

func uploadTree(c *call, t target) (apiv1.UploadTreeResponse, error) {
	body, err := c.uploadBody()
	if err != nil {
		return apiv1.UploadTreeResponse{}, err
	}
	made, err := c.Control.UploadTree(c.ctx, t.place, t.path, body)
	return apiv1.UploadTreeResponse{EntriesWritten: made.Entries, EntriesSkipped: made.Skipped, BytesWritten: made.Bytes}, err
}

func downloadFile(c *call, t target) (_ none, err error) {
	c.streamed, err = front.SendFile(c.w, c.r, func(span wire.Span, send func(wire.FileInfo, io.Reader) error) error {
		return c.Control.Download(c.ctx, t.place, t.path, span, send)
	})
	if errors.Is(err, front.ErrOutsideFile) {
		err = withStatus(http.StatusRequestedRangeNotSatisfiable, err)
	}
	return none{}, c.endRaw(err)
}

func downloadTree(c *call, t target) (none, error) {
	return none{}, c.endRaw(c.Control.DownloadTree(c.ctx, t.place, t.path, func(aboutBytes int64) io.Writer {
		c.w.Header().Set(apiv1.HeaderEstimatedLength, strconv.FormatInt(aboutBytes, 10))
		return c.beginRaw(http.StatusOK, tarArchive)
	}))
}
