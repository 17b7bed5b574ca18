package runtime

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
)

const (
	// MaxVolumes is the number of a VM's spare drives.
	MaxVolumes = 4

	// VolumesFile is missing from the folder of a machine that has none.
	VolumesFile = "volumes.json"

	// unmountTimeout is for the host's kernel to write out what a sandbox that has ended left in its cache.
	unmountTimeout = 2 * time.Minute
	unmountPoll    = 2 * time.Millisecond
)

// Volume is an ext4 image whose files, those in wire.VolumeFolder, a machine has beside its own. A VM gets the image as a drive,
// and may write anything to it. For gVisor the host mounts it, so gVisor must never get one that a VM has had.
type Volume struct {
	// Image is relative to the machine's folder. Without one the machine has a blank in its place, which each clone may replace.
	Image    string `json:"image,omitempty"`
	SizeMiB  int    `json:"size_mib"`
	ReadOnly bool   `json:"read_only,omitempty"`
	// Path is as in wire.Mount.
	Path string `json:"path,omitempty"`
}

// Volumes are a machine's, for life, followed by zero values.
type Volumes [MaxVolumes]Volume

// All leaves the zero values out.
func (v Volumes) All() []Volume {
	return slices.DeleteFunc(v[:], func(each Volume) bool { return each == Volume{} })
}

// Blanks are what a machine of that kind must be booted with, for its clones to have v.
func (v Volumes) Blanks(kind Kind) (blanks Volumes) {
	for i, each := range v.All() {
		if blanks[i] = (Volume{SizeMiB: each.SizeMiB, ReadOnly: each.ReadOnly}); !kind.HasDrives() {
			blanks[i].SizeMiB = 1
		}
	}
	return blanks
}

// HasDrives reports whether guests of that kind get their disks and volumes as block devices.
func (k Kind) HasDrives() bool { return k.Isolation != IsolationAppKernel }

// WriteVolumes gives them to the machine that is about to be made in an empty folder. Only a backup copies such a machine.
func WriteVolumes(dir string, v Volumes) error {
	if v == (Volumes{}) {
		return nil
	}
	return fsutil.WriteJSON(filepath.Join(dir, VolumesFile), v.All())
}

// ReadVolumes returns those of the machine in dir.
func ReadVolumes(dir string) (v []Volume, err error) {
	if err := fsutil.ReadJSON(filepath.Join(dir, VolumesFile), &v); !errors.Is(err, fs.ErrNotExist) {
		return v, err
	}
	return nil, nil
}

// OpenImage locks a volume's, for one writer or any readers. A loop device keeps the open file, and so the lock, until the host's
// kernel has finished with it, which may be after the sandbox has ended.
func OpenImage(ctx context.Context, path string, readOnly bool) (*os.File, error) {
	access, lock := os.O_RDWR, unix.LOCK_EX
	if readOnly {
		access, lock = os.O_RDONLY, unix.LOCK_SH
	}
	image, err := os.OpenFile(path, access, 0)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, unmountTimeout, errs.New(errs.Unavailable, "the host is still writing a volume out: try again"))
	defer cancel()
	for {
		if err = unix.Flock(int(image.Fd()), lock|unix.LOCK_NB); err == nil {
			return image, nil
		} else if !errors.Is(err, unix.EWOULDBLOCK) {
			return nil, errors.Join(err, image.Close())
		}
		select {
		case <-ctx.Done():
			return nil, errors.Join(context.Cause(ctx), image.Close())
		case <-time.After(unmountPoll):
		}
	}
}
