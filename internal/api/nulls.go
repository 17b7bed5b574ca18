package api

import (
	"bytes"
	"encoding/json"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

// refuseNullItems is for a body that has been decoded. A member that is null counts as left out. An item of a list or a map cannot,
// and the decoder makes it an empty argument, path or rule that nobody sent.
func refuseNullItems(body []byte, into reflect.Type) error {
	if !bytes.Contains(body, []byte("null")) {
		return nil
	}
	var value any
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.UseNumber()
	if err := decoder.Decode(&value); err != nil {
		return err
	}
	return findNullItem(value, into, "")
}

func findNullItem(value any, t reflect.Type, path string) error {
	members, _ := value.(map[string]any)
	items, _ := value.([]any)
	switch t.Kind() {
	case reflect.Pointer:
		return findNullItem(value, t.Elem(), path)
	case reflect.Struct:
		for _, field := range reflect.VisibleFields(t) {
			name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			for key, member := range members {
				// The decoder takes a key in any case.
				if name == "" || !strings.EqualFold(key, name) {
					continue
				} else if err := findNullItem(member, field.Type, strings.TrimPrefix(path+"."+name, ".")); err != nil {
					return err
				}
			}
		}
	case reflect.Slice, reflect.Map:
		for _, item := range slices.AppendSeq(items, maps.Values(members)) {
			if item == nil && t.Elem().Kind() != reflect.Interface {
				return withStatus(http.StatusUnprocessableEntity, errs.Field(path, "each item must be %s, not null", expected(t.Elem())))
			} else if err := findNullItem(item, t.Elem(), path); err != nil {
				return err
			}
		}
	default:
	}
	return nil
}
