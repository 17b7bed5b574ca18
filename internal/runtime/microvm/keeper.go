package microvm

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"sync"
	"syscall"
	"time"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
)

const versionTimeout = 5 * time.Second

var versionPattern = regexp.MustCompile(`\d+\.\d+[\w.-]*`)

// Keeper holds copies of a runtime's files, which no upgrade of the host touches.
type Keeper struct {
	name, folder string
	digests      fsutil.Digests

	mu   sync.Mutex
	kept Kept
}

// Kept is one such copy.
type Kept struct{ Digest, Folder, Version string }

// NewKeeper returns the keeper of the runtime with that name.
func NewKeeper(name, folder string) *Keeper { return &Keeper{name: name, folder: folder} }

// Keep copies a program, which takes the runtime's name, and the files that follow it, unless it has such a copy.
func (k *Keeper) Keep(files []string) (Kept, error) {
	hash := sha256.New()
	for _, file := range files {
		digest, err := k.digests.Of(file)
		if err != nil {
			return Kept{}, errs.New(errs.Precondition, "cannot read %s's files (%w): install it again", k.name, err)
		}
		fmt.Fprintln(hash, digest)
	}
	vmm := Kept{Digest: fmt.Sprintf("%x", hash.Sum(nil))}
	vmm.Folder = filepath.Join(k.folder, k.name+"-"+vmm.Digest[:32])

	k.mu.Lock()
	defer k.mu.Unlock()
	if fsutil.Exists(vmm.Folder) && k.kept.Digest == vmm.Digest {
		return k.kept, nil
	}
	var err error
	if vmm.Version, err = askVersion(files[0]); err != nil {
		return Kept{}, errs.New(errs.Precondition, "%s does not run (%w): install it again", files[0], err)
	}
	if !fsutil.Exists(vmm.Folder) {
		if err := k.copy(files, vmm.Folder); err != nil {
			return Kept{}, fmt.Errorf("keep a copy of %s: %w", k.name, err)
		}
	}
	k.kept = vmm
	return vmm, nil
}

func (k *Keeper) copy(files []string, folder string) error {
	if err := os.MkdirAll(k.folder, 0o700); err != nil {
		return err
	}
	staging, err := os.MkdirTemp(k.folder, ".tmp-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(staging) //nolint:errcheck // the node sweeps old folders
	program := filepath.Join(staging, k.name)
	for i, file := range files {
		target := filepath.Join(staging, filepath.Base(file))
		if i == 0 {
			target = program
		}
		// A child that is forked meanwhile would hold the copy open for writing, and Linux would refuse to run it.
		syscall.ForkLock.RLock()
		err := fsutil.Clone(file, target)
		syscall.ForkLock.RUnlock()
		// A runtime may run as any user.
		if err := errors.Join(err, os.Chmod(target, 0o755), fsutil.Sync(target)); err != nil {
			return err
		}
	}
	if _, err := askVersion(program); err != nil {
		// It finds its libraries relative to its own path, or the data folder is mounted noexec.
		if err := errors.Join(os.Remove(program), os.Symlink(files[0], program)); err != nil {
			return err
		}
	}
	if err := fsutil.Sync(staging); err != nil {
		return err
	}
	if err := fsutil.Rename(staging, folder); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

func askVersion(program string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), versionTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, "--version")
	cmd.WaitDelay = time.Second
	output, err := cmd.CombinedOutput()
	if version := versionPattern.Find(output); err == nil && version != nil {
		return string(version), nil
	}
	return "", fmt.Errorf("--version gave %w", errors.Join(err, fmt.Errorf("%q", Printable(string(output)))))
}
