// Package secret holds the server's two keys: the one that encrypts users' secrets, and the authority that guests trust.
// Each is a file, made when it is first needed.
package secret

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"io/fs"
	"os"
	"strings"
	"sync"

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
}

// NewVault returns the vault whose key is that file, in hex.
func NewVault(keyPath string) *Vault { return &Vault{keyPath: keyPath} }

func (v *Vault) cipher() (cipher.AEAD, error) {
	text, err := os.ReadFile(v.keyPath)
	if err != nil {
		return nil, err
	}
	key, err := hex.DecodeString(strings.TrimSpace(string(text)))
	if err != nil || len(key) != keyBytes {
		return nil, errs.New(errs.Precondition, "the key of the secrets is damaged: restore its file, which has %d hex digits", 2*keyBytes)
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

// Seal encrypts a value so that it opens only under that name.
func (v *Vault) Seal(name, value string) (string, error) {
	v.making.Lock()
	defer v.making.Unlock()
	if !fsutil.Exists(v.keyPath) {
		key := make([]byte, keyBytes)
		_, _ = rand.Read(key) // never fails
		if err := fsutil.WriteFile(v.keyPath, []byte(hex.EncodeToString(key)+"\n"), 0o600); err != nil {
			return "", err
		}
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
