package control

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"strings"
	"sync"
	"time"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/keyed"
)

// fileKeyWindow is also how long an agent remembers a change.
const fileKeyWindow = time.Minute

var fileKeys recentKeys

// recentKeys notices a key that comes with a second request. Making a change only once is left to the agent, which alone
// knows what became of a call that was cut off. The zero value is ready.
type recentKeys struct {
	inUse        keyed.Mutex
	fingerprints sync.Map
}

// with calls change with a name that is the same for every repeat of a request with that key, and otherwise new.
func (k *recentKeys) with(ctx context.Context, scope, key string, request any, change func(name string) error) error {
	if key == "" {
		return change(rand.Text())
	}
	if len(key) > maxKeyBytes || strings.ContainsFunc(key, func(r rune) bool { return r != '\t' && (r < ' ' || r > '~') }) {
		return errs.Field("Idempotency-Key", "must be 1 to %d printable ASCII characters", maxKeyBytes)
	}
	key = hash(scope + "\n" + key)
	digest := sha256.New()
	if err := json.NewEncoder(digest).Encode([]any{key, request}); err != nil {
		return err
	}
	fingerprint := hex.EncodeToString(digest.Sum(nil))
	unlock, err := k.inUse.Lock(ctx, key)
	if err != nil {
		return err
	}
	defer unlock()
	if earlier, known := k.fingerprints.Load(key); known && earlier == fingerprint {
		return nil
	} else if known {
		return errs.New(errs.KeyReused, "the Idempotency-Key came with another request before: use a new key")
	}
	if err := change(fingerprint); err != nil {
		return err
	}
	k.fingerprints.Store(key, fingerprint)
	time.AfterFunc(fileKeyWindow, func() { k.fingerprints.Delete(key) })
	return nil
}
