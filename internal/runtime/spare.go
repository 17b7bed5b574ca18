package runtime

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/jail"
)

const spareFile = "spare"

// MarkSpare has the machine that starts in an empty folder give way to all others, until its Claim.
func MarkSpare(dir string) error { return os.WriteFile(filepath.Join(dir, spareFile), nil, 0o600) }

// YieldIfSpare is for a runtime that has started a machine's first process. Any sooner, it would slow the server's own thread.
func YieldIfSpare(dir string, cell *jail.Cell) error {
	if !fsutil.Exists(filepath.Join(dir, spareFile)) {
		return nil
	}
	return cell.Group.Yield(true)
}

// ClaimSpare is what all runtimes do for Machine.Claim. If it fails, the folder has not moved.
func ClaimSpare(from, to string, cell *jail.Cell) error {
	if err := errors.Join(cell.Group.Yield(false), os.Remove(filepath.Join(from, spareFile))); err != nil {
		return err
	}
	if err := os.Rename(from, to); err != nil {
		return err
	}
	cell.Moved(filepath.Join(to, RunFolder))
	return nil
}
