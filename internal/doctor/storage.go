package doctor

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/hutch-sandbox/hutch/internal/datadir"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
)

// The space that each job needs in the data folder.
const (
	// ServeBytes is small, so that a server starts and can delete sandboxes on a disk that they have filled.
	ServeBytes = 16 << 20
	SetupBytes = 2 << 30

	ampleBytes = 2 << 30
)

// nearest is the data folder, or the folder in which it would be made.
func nearest(data datadir.Dir) string {
	path := string(data)
	for !fsutil.Exists(path) && path != filepath.Dir(path) {
		path = filepath.Dir(path)
	}
	return path
}

// dataFolder tries what machines' folders need. Windows drives under WSL, and many network shares, lack some of it.
func dataFolder(data datadir.Dir) Finding {
	trial, err := os.MkdirTemp(nearest(data), ".hutch-doctor-")
	if err != nil {
		return Finding{"data-folder", Failure, fmt.Sprintf("cannot write to %s (%v)", data, cause(err)),
			"run as root, or give --data a folder that can be written"}
	}
	defer os.RemoveAll(trial) //nolint:errcheck // an empty folder at worst
	fifo := filepath.Join(trial, "fifo")
	if err := cmp.Or(unix.Mkfifo(fifo, 0o600), os.Link(fifo, fifo+"2")); err != nil {
		return Finding{"data-folder", Failure, fmt.Sprintf("%s cannot hold FIFOs and hard links (%v)", data, cause(err)),
			"give --data a folder on a Linux file system, such as ext4, XFS or btrfs"}
	}
	return fine("data-folder", "%s", data)
}

// cause leaves out the trial's path.
func cause(err error) error {
	if wrapper, ok := err.(interface{ Unwrap() error }); ok {
		return wrapper.Unwrap()
	}
	return err
}

func diskSpace(data datadir.Dir, neededBytes uint64) Finding {
	const fix = "free some space there, or give --data a folder on a larger disk"
	var stats unix.Statfs_t
	if err := unix.Statfs(nearest(data), &stats); err != nil {
		return Finding{"disk-space", Failure, fmt.Sprintf("cannot measure %s (%v)", data, err), "run as root, or give --data"}
	}
	free := stats.Bavail * uint64(stats.Bsize)
	switch summary := fmt.Sprintf("%d MiB are free in %s", free>>20, data); {
	case free < neededBytes:
		return Finding{"disk-space", Failure, fmt.Sprintf("%s, and %d MiB are needed", summary, neededBytes>>20), fix}
	case free < ampleBytes:
		return Finding{"disk-space", Warning, "only " + summary, fix}
	default:
		return fine("disk-space", "%s", summary)
	}
}
