// Package secret holds the server's two keys: the one that encrypts users' secrets, and the authority that guests trust.
// Each is a file, made when it is first needed.
package secret

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"io/fs"
	"os"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
)

const (
	keyBytes = 32
	// sealedPrefix names the format: AES-256-GCM with its nonce first, in base64.
	sealedPrefix = "v1:"
)

// Vault encrypts values. It is safe for concurrent use.
type Vault struct {
	keyPath string
	making  sync.Mutex
	// signingKey is nil until the file has been read for it.
	signingKey atomic.Pointer[[]byte]
}

// NewVault returns the vault whose key is that file, in hex.
func NewVault(keyPath string) *Vault { return &Vault{keyPath: keyPath} }

func (v *Vault) key() ([]byte, error) {
	text, err := os.ReadFile(v.keyPath)
	if err != nil {
		return nil, err
	}
	key, err := hex.DecodeString(strings.TrimSpace(string(text)))
	if err != nil || len(key) != keyBytes {
		return nil, errs.New(errs.Precondition, "the key of the secrets is damaged: restore its file, which has %d hex digits", 2*keyBytes)
	}
	return key, nil
}

func (v *Vault) makeKey() error {
	v.making.Lock()
	defer v.making.Unlock()
	if fsutil.Exists(v.keyPath) {
		return nil
	}
	key := make([]byte, keyBytes)
	_, _ = rand.Read(key) // never fails
	return fsutil.WriteFile(v.keyPath, []byte(hex.EncodeToString(key)+"\n"), 0o600)
}

// Signer returns a function that gives, in hex, what only the key's owner can make of a list of texts with no NUL. Once it has
// succeeded it reads the file no more, since it is called for requests that have shown no credential yet.
func (v *Vault) Signer() (func(parts ...string) string, error) {
	if v.signingKey.Load() == nil {
		if err := v.makeKey(); err != nil {
			return nil, err
		}
		key, err := v.key()
		if err == nil {
			key, err = hkdf.Expand(sha256.New, key, "signatures", keyBytes)
		}
		if err != nil {
			return nil, err
		}
		v.signingKey.CompareAndSwap(nil, &key)
	}
	return func(parts ...string) string {
		mac := hmac.New(sha256.New, *v.signingKey.Load())
		mac.Write([]byte(strings.Join(parts, "\x00")))
		return hex.EncodeToString(mac.Sum(nil))
	}, nil
}

func (v *Vault) cipher() (cipher.AEAD, error) {
	key, err := v.key()
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

// Seal encrypts a value so that it opens only under that name.
func (v *Vault) Seal(name, value string) (string, error) {
	if err := v.makeKey(); err != nil {
		return "", err
	}
	aead, err := v.cipher()
	if err != nil {
		return "", err
	}
	return sealedPrefix + base64.StdEncoding.EncodeToString(aead.Seal(nil, nil, []byte(value), []byte(name))), nil
}

// Open undoes Seal.
func (v *Vault) Open(name, sealed string) (string, error) {
	lost := errs.New(errs.Precondition, "the secret %s was stored under a key that the server no longer has: restore that, or set it again", name)
	aead, err := v.cipher()
	if errors.Is(err, fs.ErrNotExist) {
		return "", lost
	} else if err != nil {
		return "", err
	}
	encoded, known := strings.CutPrefix(sealed, sealedPrefix)
	data, err := base64.StdEncoding.DecodeString(encoded)
	if !known || err != nil {
		return "", errs.New(errs.Precondition, "the secret %s is damaged, or was stored by a later version: set it again", name)
	}
	value, err := aead.Open(nil, nil, data, []byte(name))
	if err != nil {
		return "", lost
	}
	return string(value), nil
}
