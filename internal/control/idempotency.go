package control

import (
	"context"
	"encoding/json"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/store"
)

const maxKeyBytes = 1024

// once calls record, which must claim the key that it is given, unless the same request came with that key before. It
// returns the ID that was recorded either time. An empty key is never a repeat.
func (c *Control) once(
	ctx context.Context, scope, key string, request any, record func(*store.Key) (string, error),
) (id string, repeat bool, err error) {
	if key == "" {
		id, err = record(nil)
		return id, false, err
	}
	if len(key) > maxKeyBytes || strings.ContainsFunc(key, func(r rune) bool { return r != '\t' && (r < ' ' || r > '~') }) {
		return "", false, errs.Field("Idempotency-Key", "must be 1 to %d printable ASCII characters", maxKeyBytes)
	}
	content, err := json.Marshal(request)
	if err != nil {
		return "", false, err
	}
	// The key is not stored, so with it the fingerprint gives no way to try guesses at a value in the request.
	claim := store.Key{Hash: hash(scope + "\n" + key), Fingerprint: hash(key + "\n" + string(content))}
	if id, err := c.recall(ctx, claim, content); id != "" || err != nil {
		return id, true, err
	}
	id, failure := record(&claim)
	if failure == nil {
		return id, false, nil
	}
	// A twin of this request may have come in between, and be the cause.
	if id, err := c.recall(ctx, claim, content); id != "" || err != nil {
		return id, true, err
	}
	return "", false, failure
}

func (c *Control) recall(ctx context.Context, key store.Key, content []byte) (id string, err error) {
	fingerprint, id, err := c.store.RecallKey(ctx, key.Hash)
	// Earlier releases stored the request's own hash.
	if id != "" && fingerprint != key.Fingerprint && fingerprint != hash(string(content)) {
		return "", errs.New(errs.KeyReused, "the Idempotency-Key came with another request before: use a new key")
	}
	return id, err
}
