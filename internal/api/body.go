package api

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"mime"
	"net/http"
	"reflect"
	"strings"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/front"
)

const (
	maxBodyBytes      = 2 << 20
	maxBulkyBodyBytes = 32 << 20
)

// decode reads the body into request. A missing body is {}.
func (c *call) decode(request any, limit int64) (err error) {
	if c.r.Method == http.MethodGet || c.rawBody {
		return nil
	}
	if c.body, err = front.ReadBody(c.w, c.r, limit); err != nil || len(bytes.TrimSpace(c.body)) == 0 {
		return err
	}
	if given := c.r.Header.Get("Content-Type"); given != "" {
		if media, _, _ := mime.ParseMediaType(given); media != "application/json" {
			return withStatus(http.StatusUnsupportedMediaType,
				errs.New(errs.Invalid, "the body is sent as %.64q: send it with `Content-Type: application/json`", given))
		}
	}
	if _, readsNone := request.(*none); !readsNone && string(bytes.TrimSpace(c.body)) == "null" {
		return withStatus(http.StatusUnprocessableEntity, errs.Field("body", "must be an object, not null"))
	}
	return decodeJSON(c.body, request)
}

func decodeJSON(body []byte, into any) error {
	if err := front.CheckUnicode(body); err != nil {
		return err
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
	return refuseNullItems(body, reflect.TypeOf(into))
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
