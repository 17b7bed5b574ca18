package depot

import (
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"os"
	"strings"

	"github.com/minio/sio"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/parcel"
)

const keyBytes = 32

// An object starts with one of these. After the second comes DARE 2.0, under a key that derives from the object's name.
const plainHeader, sealedHeader = "hutch 1 plain\n", "hutch 1 dare2\n"

// Key encrypts objects, unless it is nil.
type Key []byte

// ReadKey takes "" for none.
func ReadKey(path string) (Key, error) {
	if path == "" {
		return nil, nil
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, errs.New(errs.Precondition, "cannot read the bucket's key (%w): put the file there", err)
	}
	key, err := hex.DecodeString(strings.TrimSpace(string(text)))
	if err != nil || len(key) != keyBytes {
		return nil, errs.New(errs.Precondition, "%s must hold 64 hexadecimal digits: make it with `openssl rand -hex 32`", path)
	}
	return key, nil
}

func (k Key) derive(purpose string) []byte {
	derived, err := hkdf.Key(sha256.New, k, nil, "hutch blob 1 "+purpose, keyBytes)
	if err != nil {
		panic(err) // only for other lengths
	}
	return derived
}

// ID tells keys apart, and shows nothing of them.
func (k Key) ID() string {
	if k == nil {
		return ""
	}
	return hex.EncodeToString(k.derive("id"))
}

func (k Key) header() string {
	if k == nil {
		return plainHeader
	}
	return sealedHeader
}

func (k Key) config(object string) sio.Config {
	return sio.Config{MinVersion: sio.Version20, MaxVersion: sio.Version20, Key: k.derive("object " + object)}
}

func (k Key) seal(to io.Writer, object string, fill func(io.Writer) error) error {
	if _, err := io.WriteString(to, k.header()); err != nil {
		return err
	} else if k == nil {
		return fill(to)
	}
	sealer, err := sio.EncryptWriter(struct{ io.Writer }{to}, k.config(object)) // which would close a Closer
	if err != nil {
		return err
	} else if err := fill(sealer); err != nil {
		return err
	}
	return sealer.Close()
}

// open undoes seal.
func (k Key) open(from io.Reader, object string, read func(io.Reader) error) error {
	header, err := io.ReadAll(io.LimitReader(from, int64(len(k.header()))))
	switch {
	case err != nil:
		return err
	case string(header) != k.header():
		return parcel.ErrDamaged
	case k == nil:
		return read(from)
	}
	plain, err := sio.DecryptReader(from, k.config(object))
	if err == nil {
		err = read(plain)
	}
	if _, altered := errors.AsType[sio.Error](err); altered {
		return parcel.ErrDamaged
	}
	return err
}
