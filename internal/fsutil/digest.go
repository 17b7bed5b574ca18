package fsutil

import (
	"crypto/sha256"
	"encoding/hex"
	"io"
	"os"
	"sync"
	"syscall"
)

// SHA256 returns the hexadecimal digest of a file.
func SHA256(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	hash := sha256.New()
	if _, err := io.Copy(hash, file); err != nil {
		return "", err
	}
	return hex.EncodeToString(hash.Sum(nil)), nil
}

// Digests is SHA256 for files that are asked about often and change seldom. Its zero value is ready for use.
type Digests struct {
	mu    sync.Mutex
	known map[string]knownDigest
}

type knownDigest struct {
	version fileVersion
	digest  string
}

type fileVersion struct {
	device, inode uint64
	size          int64
	modified      syscall.Timespec
}

// Of reads the file only if it has changed since the last call.
func (d *Digests) Of(path string) (string, error) {
	var stat syscall.Stat_t
	if err := syscall.Stat(path, &stat); err != nil {
		return "", &os.PathError{Op: "stat", Path: path, Err: err}
	}
	version := fileVersion{stat.Dev, stat.Ino, stat.Size, stat.Mtim}
	d.mu.Lock()
	defer d.mu.Unlock()
	if known := d.known[path]; known.version == version {
		return known.digest, nil
	}
	digest, err := SHA256(path)
	if err != nil {
		return "", err
	}
	if d.known == nil {
		d.known = map[string]knownDigest{}
	}
	d.known[path] = knownDigest{version, digest}
	return digest, nil
}
