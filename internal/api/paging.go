package api

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"strconv"
	"strings"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/errs"
)

const (
	defaultPageItems = 100
	maxPageItems     = 1000
	maxPageBytes     = 8 << 20
	maxCursorBytes   = 4096
	cursorPrefix     = "pc1_"
)

// list serves a page of the collection at the request's path. fetch returns what follows an ID, or the start for "".
func list[Record, Item any](
	c *call, fetch func(after string, limit int) ([]Record, bool, error), present func(Record) (id string, item Item),
) (apiv1.Page[Item], error) {
	page, query := apiv1.Page[Item]{Data: []Item{}}, c.r.URL.Query()
	limit, err := strconv.ParseUint(cmp.Or(query.Get("limit"), "0"), 10, 64)
	if err != nil && !errors.Is(err, strconv.ErrRange) {
		return page, errs.Field("limit", "must be a whole number, 0 or more")
	}
	last, err := decodeCursor(c.r.URL.Path, query.Get("cursor"))
	if err != nil {
		return page, err
	}
	records, more, err := fetch(last, int(min(cmp.Or(limit, defaultPageItems), maxPageItems)))
	room := maxPageBytes
	for i, record := range records {
		id, item := present(record)
		text, _ := json.Marshal(item) // reply reports what cannot be encoded
		if room -= len(text) + 1; room < maxCursorBytes && i > 0 {
			more = true
			break
		}
		last, page.Data = id, append(page.Data, item)
	}
	if more {
		page.NextCursor = new(encodeCursor(c.r.URL.Path, last))
	}
	return page, err
}

// encodeCursor ties an ID to its collection. The sum catches mistakes, and need not stop forgery: an ID grants nothing.
func encodeCursor(collection, id string) string {
	sum := sha256.Sum256([]byte(collection + "\n" + id))
	return cursorPrefix + base64.RawURLEncoding.EncodeToString([]byte(id)) + "." + base64.RawURLEncoding.EncodeToString(sum[:12])
}

func decodeCursor(collection, cursor string) (id string, err error) {
	if cursor == "" {
		return "", nil
	}
	encoded, _, _ := strings.Cut(strings.TrimPrefix(cursor, cursorPrefix), ".")
	decoded, err := base64.RawURLEncoding.DecodeString(encoded)
	if err != nil || len(cursor) > maxCursorBytes || cursor != encodeCursor(collection, string(decoded)) {
		return "", errs.Field("cursor", "is not a next_cursor of this collection")
	}
	return string(decoded), nil
}
