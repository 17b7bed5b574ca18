package control

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

const (
	managementPrefix = "hutch_"
	streamPrefix     = "dpt_"
	tokenBytes       = 32
)

// NewToken returns a random management token.
func NewToken() string { return newToken(managementPrefix) }

func newToken(prefix string) string {
	secret := make([]byte, tokenBytes)
	_, _ = rand.Read(secret) // never fails
	return prefix + hex.EncodeToString(secret)
}

// hash needs no salt or stretching for tokens, which are random. Comparing hashes also tells a stopwatch nothing.
func hash(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:])
}

// SetAdminToken makes token the administrator's, in place of any earlier one.
func (c *Control) SetAdminToken(ctx context.Context, token string) error {
	return c.store.SetToken(ctx, "admin", hash(token))
}

// Authenticate accepts a management token.
func (c *Control) Authenticate(ctx context.Context, token string) error {
	if token == "" {
		return errs.New(errs.Unauthorized, "this needs a token: send `Authorization: Bearer TOKEN`")
	} else if strings.HasPrefix(token, streamPrefix) {
		return errs.New(errs.Unauthorized, "that token is a stream's: this needs a management token")
	}
	if known, err := c.store.HasToken(ctx, hash(token)); err != nil || known {
		return err
	}
	return errs.New(errs.Unauthorized, "the token is not known: the first one is in admin-token, in the server's data folder")
}
