package front

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"strconv"
	"strings"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

// ErrOutsideFile is the cause of an error whose status is 416.
var ErrOutsideFile = errors.New("is outside the file")

var errOtherVersion = errors.New("the file is not the one that If-Range names")

// SendFile answers with a guest's file, or the range of it that is asked for. download is as control.Download. begun says
// that it is too late for any other reply.
func SendFile(w http.ResponseWriter, r *http.Request, download func(wire.Span, func(wire.FileInfo, io.Reader) error) error) (begun bool, err error) {
	span, ranged := parseRange(r.Header.Get("Range"))
	send := func(info wire.FileInfo, content io.Reader) error {
		header, status := w.Header(), http.StatusOK
		version := fmt.Sprintf(`"%x-%x"`, uint64(info.ModifiedUnixNano), info.SizeBytes)
		offset, length := span.Within(info.SizeBytes)
		switch wanted := r.Header.Get("If-Range"); {
		case !ranged:
		case wanted != "" && wanted != version:
			return errOtherVersion
		case length == 0:
			header.Set("Content-Range", fmt.Sprintf("bytes */%d", info.SizeBytes))
			return errs.Field("Range", "%w's %d bytes", ErrOutsideFile, info.SizeBytes)
		default:
			status = http.StatusPartialContent
			header.Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", offset, offset+length-1, info.SizeBytes))
		}
		header.Set("Accept-Ranges", "bytes")
		header.Set("ETag", version)
		header.Set("Content-Length", strconv.FormatInt(length, 10))
		header.Set(apiv1.HeaderFileMode, fmt.Sprintf("%03o", info.Mode&uint32(fs.ModePerm)))
		begun = true
		_, err := io.CopyBuffer(BeginDownload(w, status, "application/octet-stream"), content, make([]byte, wire.MaxDataBytes))
		return err
	}
	if err = download(span, send); errors.Is(err, errOtherVersion) {
		span, ranged = wire.Span{}, false
		err = download(span, send)
	}
	return begun, err
}

// parseRange reads one range of bytes. Anything else means the whole file, as RFC 9110 allows.
func parseRange(header string) (span wire.Span, ranged bool) {
	spec, inBytes := strings.CutPrefix(header, "bytes=")
	from, to, dashed := strings.Cut(strings.TrimSpace(spec), "-")
	first, badFirst := strconv.ParseUint(from, 10, 63)
	last, badLast := strconv.ParseUint(to, 10, 63)
	switch {
	case !inBytes || !dashed:
	case from == "" && badLast == nil:
		return wire.Span{Offset: -int64(last), Length: new(int64(last))}, true
	case badFirst == nil && to == "":
		return wire.Span{Offset: int64(first)}, true
	case badFirst == nil && badLast == nil && first <= last:
		return wire.Span{Offset: int64(first), Length: new(int64(min(last-first+1, 1<<63-1)))}, true
	}
	return wire.Span{}, false
}
