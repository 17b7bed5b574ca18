package agent

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/hutch-sandbox/hutch/internal/wire"
)

const (
	// volumeStage is where volumes wait for their paths.
	volumeStage       = "/dev/.hutch-volumes"
	firstVolumeDevice = 'c'

	ioctlFreeze = 0xc0045877 // FIFREEZE
	ioctlThaw   = 0xc0045878 // FITHAW
)

var volumes = volumeTable{roots: map[string]*os.File{}}

type volumeTable struct {
	mu sync.Mutex
	// roots are by path. They stay open, so that nothing which the guest mounts or unmounts leads a call on a volume elsewhere.
	roots  map[string]*os.File
	frozen []*os.File
}

// keepOfferedVolumes carries those that runsc has mounted into the new root.
func keepOfferedVolumes(newRoot string) error {
	for slot := 0; unix.Access(wire.OfferedVolume(slot), unix.F_OK) == nil; slot++ {
		if err := mountAll(mount{wire.OfferedVolume(slot), newRoot + stageOf(slot), "", unix.MS_BIND, ""}); err != nil {
			return err
		}
	}
	return nil
}

func stageOf(slot int) string { return fmt.Sprint(volumeStage, "/", slot) }

// mount goes on after a failure, since the others' journals may be waiting.
func (t *volumeTable) mount(mounts []wire.Mount) (err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for slot, m := range mounts {
		if t.roots[m.Path] == nil {
			err = cmp.Or(err, t.mountOne(slot, m))
		}
	}
	_ = os.Remove(volumeStage)
	return err
}

func (t *volumeTable) mountOne(slot int, m wire.Mount) error {
	stage, files := stageOf(slot), stageOf(slot)
	if !onGVisor {
		drive := mount{fmt.Sprintf("/dev/vd%c", firstVolumeDevice+slot), stage, "ext4", unix.MS_NOATIME | unix.MS_NOSUID | unix.MS_NODEV, "noinit_itable"}
		if m.ReadOnly {
			drive.flags |= unix.MS_RDONLY
		}
		if _, err := awaitDevice(drive.source); err != nil {
			return err
		} else if err := mountAll(drive); err != nil {
			return fail(wire.ReasonBadPath, "the volume for %q is damaged: %v", m.Path, errors.Unwrap(err))
		}
		files = filepath.Join(stage, wire.VolumeFolder)
	}
	var err error
	if m.Path != "" {
		err = t.bind(files, m.Path)
	}
	return cmp.Or(err, unix.Unmount(stage, 0), os.Remove(stage))
}

func (t *volumeTable) bind(files, path string) error {
	// An earlier guest may have put a link there.
	if info, err := os.Lstat(files); err != nil || !info.IsDir() {
		return fail(wire.ReasonBadPath, "the volume for %q is damaged: its top folder is gone", path)
	}
	if err := mountAll(mount{files, path, "", unix.MS_BIND, ""}); err != nil {
		return fail(wire.ReasonBadPath, "a volume cannot be mounted at %q: %v", path, errors.Unwrap(err))
	}
	root, err := os.Open(path)
	if err == nil {
		t.roots[path] = root
	}
	return err
}

// freeze leaves each image as an unmount would, until thaw. gVisor holds nothing back from the host.
func (t *volumeTable) freeze() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, root := range t.roots {
		// The host sees for itself whether that worked.
		if !onGVisor && unix.IoctlSetInt(int(root.Fd()), ioctlFreeze, 0) == nil {
			t.frozen = append(t.frozen, root)
		}
	}
}

func (t *volumeTable) thaw() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, root := range t.frozen {
		_ = unix.IoctlSetInt(int(root.Fd()), ioctlThaw, 0) // it fails if root has thawed it
	}
	t.frozen = nil
}

// confine makes the volume at a path the root of this thread, which must end with its call.
func (t *volumeTable) confine(path string) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	root := t.roots[path]
	if root == nil {
		return fail(wire.ReasonFailed, "no volume is mounted at %q", path)
	} else if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return err
	} else if err := unix.Fchdir(int(root.Fd())); err != nil {
		return err
	}
	return unix.Chroot(".")
}

func setAccess(f *fileCall) (*wire.Reply, error) {
	// The owner comes first, since changing it clears setuid bits.
	err := os.Chown(f.path, *cmp.Or(f.UID, new(-1)), *cmp.Or(f.GID, new(-1)))
	if err == nil && f.Mode != nil {
		err = unix.Chmod(f.path, uint32(*f.Mode))
	}
	return done, err
}
