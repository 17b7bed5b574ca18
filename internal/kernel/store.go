// Package kernel keeps the guest kernel with its modules, and writes the initramfs that starts the agent.
//
// A store's folder holds no absolute path, so it may be moved or cloned:
//
//	current.json          the format, and the release and digest of the kernel in use
//	<hex>/vmlinux         the uncompressed kernel
//	<hex>/modules/        its modules tree, as the distribution ships it
//	<hex>/modules.json    where each module is, and which are built in
package kernel

import (
	"errors"
	"io/fs"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
)

const (
	// Format is the version of a store's folder.
	Format = 1

	currentFile = "current.json"
	lockFile    = "lock"
	imageFile   = "vmlinux"
	modulesTree = "modules"
	catalogFile = "modules.json"
)

var digestPattern = regexp.MustCompile(`^sha256:[0-9a-f]{64}$`)

// Store is a folder that holds the current guest kernel. Several processes may use it at once.
type Store struct {
	dir string
}

// NewStore returns the store in dir, without touching the folder.
func NewStore(dir string) *Store { return &Store{dir: dir} }

// Kernel is a stored kernel. Its files last until another kernel is imported; hard-link Image to keep it longer.
type Kernel struct {
	Release string // as `uname -r` prints it
	Digest  string // "sha256:<hex>", over vmlinux and the modules tree
	Image   string // the path of vmlinux

	dir string
}

// pointer is the content of current.json.
type pointer struct {
	Format  int    `json:"format"`
	Release string `json:"release"`
	Digest  string `json:"digest"`
}

// Current returns the kernel that was imported last.
func (s *Store) Current() (*Kernel, error) {
	current, err := s.readPointer()
	if err != nil {
		return nil, err
	}
	if current.Format != Format || !digestPattern.MatchString(current.Digest) {
		return nil, errs.New(errs.Precondition, "the kernel record in %s is damaged: run `hutch setup`", s.dir)
	}
	k := kernelIn(s.folderOf(current.Digest), current.Release, current.Digest)
	if !fsutil.Exists(k.Image) {
		return nil, errs.New(errs.Precondition, "the guest kernel %s is missing: run `hutch setup`", k.Image)
	}
	return k, nil
}

func (s *Store) readPointer() (pointer, error) {
	var current pointer
	err := fsutil.ReadJSON(filepath.Join(s.dir, currentFile), &current)
	switch {
	case current.Format > Format: // Decoding goes on past a field that has changed its type.
		return current, newerFormat(s.dir, current.Format)
	case errors.Is(err, fs.ErrNotExist):
		return current, errs.New(errs.Precondition, "there is no guest kernel yet: run `hutch setup`")
	case errors.Is(err, fs.ErrPermission):
		return current, errs.New(errs.Precondition, "cannot read the guest kernel (%w): run as root", err)
	case err != nil:
		return current, errs.New(errs.Precondition, "the kernel record is damaged (%w): run `hutch setup`", err)
	}
	return current, nil
}

func (s *Store) folderOf(digest string) string {
	return filepath.Join(s.dir, strings.TrimPrefix(digest, "sha256:"))
}

func kernelIn(dir, release, digest string) *Kernel {
	return &Kernel{Release: release, Digest: digest, Image: filepath.Join(dir, imageFile), dir: dir}
}

func newerFormat(dir string, found int) error {
	return errs.New(errs.Precondition, "the kernels in %s have format %d, and this hutch reads up to %d: upgrade hutch",
		dir, found, Format)
}
