package gateway

import (
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"regexp"
	"strconv"
	"strings"
)

var (
	// Eighteen digits leave room to add to.
	askedRange = regexp.MustCompile(`^bytes=(\d{0,18})-(\d{0,18})$`)
	givenRange = regexp.MustCompile(`^bytes (\d{1,18})-(\d{1,18})/(\d{1,18}|\*)$`)

	errRange = errors.New("its answer is a range in which the gateway cannot look for a secret")
)

// excerpt is the range that a guest asked for. The upstream is asked for a margin around it, since a secret would not be
// recognized in pieces.
type excerpt struct {
	// A negative first counts from the end.
	first, last, margin int64
}

// widen changes a request's range. It removes one that is not a single span of bytes, and then returns nil: a server may
// always answer with the whole.
func widen(header http.Header, margin int64) *excerpt {
	asked := askedRange.FindStringSubmatch(strings.Join(header.Values("Range"), ","))
	header.Del("Range")
	header.Del("Request-Range") // which Apache takes for it
	if asked == nil {
		return nil
	}
	e := &excerpt{number(asked[1]), number(asked[2]), margin}
	switch from := max(e.first-margin, 0); {
	case asked[1] == "" && e.last > 0:
		header.Set("Range", fmt.Sprintf("bytes=-%d", e.last+margin))
		e.first, e.last = -e.last, math.MaxInt64
	case asked[1] != "" && asked[2] == "":
		header.Set("Range", fmt.Sprintf("bytes=%d-", from))
		e.last = math.MaxInt64
	case asked[1] != "" && e.first <= e.last:
		header.Set("Range", fmt.Sprintf("bytes=%d-%d", from, e.last+margin))
	default:
		return nil
	}
	return e
}

// number is 0 for what is not one.
func number(digits string) int64 {
	n, _ := strconv.ParseInt(digits, 10, 64)
	return n
}

// narrow cuts the margins off an answer that has been masked. If it fails, it has closed the body.
func (e *excerpt) narrow(response *http.Response) error {
	if e == nil || response.StatusCode != http.StatusPartialContent {
		return nil
	}
	body, given := response.Body, givenRange.FindStringSubmatch(response.Header.Get("Content-Range"))
	if given == nil || response.Uncompressed {
		return errors.Join(errRange, body.Close())
	}
	start, end, first := number(given[1]), number(given[2]), e.first
	if first < 0 {
		first = max(end+1+first, 0)
	}
	last, atEnd := min(e.last, end), end+1 >= number(given[3])
	if !atEnd {
		last = min(last, end-e.margin) // some servers give less than they are asked for
	}
	switch {
	case first > last && atEnd:
		response.StatusCode, response.ContentLength = http.StatusRequestedRangeNotSatisfiable, 0
		response.Header.Set("Content-Range", "bytes */"+given[3])
	case first > last || start > max(first-e.margin, 0):
		return errors.Join(errRange, body.Close())
	default:
		response.ContentLength = last + 1 - first
		response.Header.Set("Content-Range", fmt.Sprintf("bytes %d-%d/%s", first, last, given[3]))
	}
	response.Header.Set("Content-Length", fmt.Sprint(response.ContentLength))
	response.Header.Del("Content-Digest")
	response.Header.Del("Content-Md5")
	if response.ContentLength > 0 && response.Request.Method != http.MethodHead {
		if _, err := io.CopyN(io.Discard, body, first-start); err != nil {
			return errors.Join(err, body.Close())
		}
	}
	wanted := &io.LimitedReader{R: body, N: response.ContentLength}
	response.Body = concealedBody{wanted, func() error {
		if wanted.N == 0 {
			_, _ = io.CopyN(io.Discard, body, e.margin+1) // so that the connection can be used again
		}
		return body.Close()
	}}
	return nil
}
