package api

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"mime"
	"net/http"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/errs"
)

const (
	maxBodyBytes      = 2 << 20
	maxBulkyBodyBytes = 32 << 20
	bodyTimeout       = 2 * time.Minute
)

// decode reads the body into request. A missing body is {}.
func (c *call) decode(request any, limit int64) error {
	if c.r.Method == http.MethodGet || c.rawBody {
		return nil
	}
	if err := c.readBody(limit); err != nil || len(bytes.TrimSpace(c.body)) == 0 {
		return err
	}
	if given := c.r.Header.Get("Content-Type"); given != "" {
		if media, _, _ := mime.ParseMediaType(given); media != "application/json" {
			return withStatus(http.StatusUnsupportedMediaType,
				errs.New(errs.Invalid, "the body is sent as %.64q: send it with `Content-Type: application/json`", given))
		}
	}
	return decodeJSON(c.body, request)
}

func (c *call) readBody(limit int64) (err error) {
	tooLarge := errs.New(errs.TooLarge, "the body is larger than the limit of %d MiB", limit>>20)
	if c.r.ContentLength > limit {
		return tooLarge
	}
	// A deadline that stayed would also end the request's context.
	connection := http.NewResponseController(c.w)
	_ = connection.SetReadDeadline(time.Now().Add(bodyTimeout))
	c.body, err = io.ReadAll(http.MaxBytesReader(c.w, c.r.Body, limit))
	if _, exceeded := errors.AsType[*http.MaxBytesError](err); exceeded {
		return tooLarge
	} else if err != nil {
		return errs.New(errs.Invalid, "the body did not arrive whole: %v", err)
	}
	_ = connection.SetReadDeadline(time.Time{})
	return nil
}

func decodeJSON(body []byte, into any) error {
	// The decoder would put U+FFFD in their place, and a command would run with text that nobody sent.
	if !utf8.Valid(body) || hasLoneSurrogate(body) {
		return errs.New(errs.Invalid, "the body is not valid UTF-8, or has half of a surrogate pair")
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.UseNumber()
	err := decoder.Decode(into)
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return withStatus(http.StatusUnprocessableEntity,
			errs.Field(fieldName(mismatch), "must be %s, not %.80s", expected(mismatch.Type), mismatch.Value))
	} else if _, ok := errors.AsType[base64.CorruptInputError](err); ok {
		return errs.New(errs.Invalid, "a field that ends in _base64 is not standard, padded base64: %v", err)
	} else if err != nil {
		return errs.New(errs.Invalid, "the body is not valid JSON: %v", err)
	} else if len(bytes.TrimSpace(body[decoder.InputOffset():])) > 0 {
		return errs.New(errs.Invalid, "the body is not valid JSON: it goes on after its first value")
	}
	// The decoder would make it an empty argument.
	var argv struct{ Command []*string }
	if bytes.Contains(body, []byte("null")) && json.Unmarshal(body, &argv) == nil && slices.Contains(argv.Command, nil) {
		return withStatus(http.StatusUnprocessableEntity, errs.Field("command", "each item must be a string, not null"))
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

// fieldName leaves out the names of embedded structs, which the decoder puts in the path.
func fieldName(mismatch *json.UnmarshalTypeError) string {
	var names []string
	for name := range strings.SplitSeq(mismatch.Field, ".") {
		if name != "" && name == strings.ToLower(name) {
			names = append(names, name)
		}
	}
	if names == nil {
		return "body"
	}
	return strings.Join(names, ".")
}

func expected(t reflect.Type) string {
	switch kind := t.Kind(); {
	case t == reflect.TypeFor[apiv1.Duration]():
		return `a positive duration such as "30s", "1.5m", "2h" or "7d"`
	case t == reflect.TypeFor[[]byte]():
		return "a string of base64"
	case kind == reflect.Struct, kind == reflect.Map:
		return "an object"
	case kind == reflect.Slice:
		return "an array"
	case kind == reflect.String:
		return "a string"
	case kind == reflect.Bool:
		return "true or false"
	default:
		return "an integer"
	}
}

// refuse fails if the body has one of the keys. They are SPACE's, and ignoring them would give less than was asked for.
func (c *call) refuse(reasons map[string]string) error {
	var given map[string]json.RawMessage
	_ = json.Unmarshal(c.body, &given) // decode has passed it
	for key, value := range given {
		// The decoder takes a key in any case.
		if reason, refused := reasons[strings.ToLower(key)]; refused && string(value) != "null" {
			return errs.Field(strings.ToLower(key), "%s", reason)
		}
	}
	return nil
}
