package front

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"strconv"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

// BodyTimeout is how long a body that is read whole may take to arrive.
const BodyTimeout = 2 * time.Minute

// ReadBody reads all of a request's, up to a limit of whole MiB.
func ReadBody(w http.ResponseWriter, r *http.Request, limit int64) ([]byte, error) {
	tooLarge := errs.New(errs.TooLarge, "the body is larger than the limit of %d MiB", limit>>20)
	if r.ContentLength > limit {
		return nil, tooLarge
	}
	// A deadline that stayed would also end the request's context.
	connection := http.NewResponseController(w)
	_ = connection.SetReadDeadline(time.Now().Add(BodyTimeout))
	body, err := io.ReadAll(http.MaxBytesReader(innermost(w), r.Body, limit))
	if _, exceeded := errors.AsType[*http.MaxBytesError](err); exceeded {
		return nil, tooLarge
	} else if err != nil {
		return nil, errs.New(errs.Invalid, "the body did not arrive whole: %v", err)
	}
	_ = connection.SetReadDeadline(time.Time{})
	return body, nil
}

// innermost is net/http's own writer, which alone can be told to close the connection after a body that is too large.
func innermost(w http.ResponseWriter) http.ResponseWriter {
	if wrapper, wraps := w.(interface{ Unwrap() http.ResponseWriter }); wraps {
		return innermost(wrapper.Unwrap())
	}
	return w
}

// CheckUnicode refuses JSON in which the decoder would put U+FFFD, so that no command runs with text that nobody sent.
func CheckUnicode(body []byte) error {
	if !utf8.Valid(body) || hasLoneSurrogate(body) {
		return errs.New(errs.Invalid, "the body is not valid UTF-8, or has half of a surrogate pair")
	}
	return nil
}

func hasLoneSurrogate(body []byte) bool {
	const escapeBytes = len(`\u0000`)
	escapeAt := func(text []byte) rune {
		if len(text) < escapeBytes || !bytes.HasPrefix(text, []byte(`\u`)) {
			return 0
		}
		code, _ := strconv.ParseUint(string(text[2:escapeBytes]), 16, 16) // the decoder refuses what is no number
		return rune(code)
	}
	for {
		at := bytes.IndexByte(body, '\\')
		if at < 0 {
			return false
		}
		body = body[at:]
		length := len(`\n`)
		if first := escapeAt(body); utf16.IsSurrogate(first) {
			if utf16.DecodeRune(first, escapeAt(body[escapeBytes:])) == utf8.RuneError {
				return true
			}
			length = 2 * escapeBytes
		}
		body = body[min(length, len(body)):]
	}
}
