package gvisor

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/jail"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

const (
	loopControl = "/dev/loop-control"
	// deletedShare of a guest's memory is what its open, deleted files may come to. A checkpoint takes many times their size.
	deletedShare = 32
)

// volumePath is where the host mounts a volume's image.
func (s *sandbox) volumePath(slot int, names ...string) string {
	return s.path(append([]string{runFolder, wire.OfferedVolume(slot)}, names...)...)
}

// prepareVolumes reads the machine's, and makes their mount points. The empty folders are the blanks.
func (s *sandbox) prepareVolumes() (err error) {
	s.volumes, err = runtime.ReadVolumes(s.dir)
	for slot := range s.volumes {
		err = errors.Join(err, os.MkdirAll(s.volumePath(slot, wire.VolumeFolder), 0o755), os.MkdirAll(s.path(guestRoot, wire.OfferedVolume(slot)), 0o755))
	}
	return err
}

// volumeMounts are served by the gofer, which writes through and keeps nothing that a checkpoint would make stale.
func (s *sandbox) volumeMounts() (mounts []specs.Mount) {
	for slot, volume := range s.volumes {
		access := "rw"
		if volume.ReadOnly {
			access = "ro"
		}
		mounts = append(mounts, specs.Mount{
			Destination: wire.OfferedVolume(slot), Type: "bind", Source: s.volumePath(slot, wire.VolumeFolder), Options: []string{access, "nosuid", "nodev"},
		})
	}
	return mounts
}

func (s *sandbox) largestVolumeMiB() (largest int) {
	for _, volume := range s.volumes {
		largest = max(largest, volume.SizeMiB)
	}
	return largest
}

// mountVolumes moves this thread to a mount namespace of its own, so that the host never sees them, and the kernel unmounts them when
// the gofer ends, however it does.
func (s *sandbox) mountVolumes(ctx context.Context) error {
	if len(s.volumes) == 0 {
		return nil
	}
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return fmt.Errorf("make a mount namespace: %w", err)
	} else if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("make a mount namespace private: %w", err)
	}
	served := map[string]jail.Served{}
	for slot, volume := range s.volumes {
		if volume.Image == "" {
			continue
		}
		var root unix.Stat_t
		if err := errors.Join(mountImage(ctx, s.path(volume.Image), s.volumePath(slot), volume.ReadOnly), unix.Stat(s.volumePath(slot), &root)); err != nil {
			return err
		}
		served[wire.OfferedVolume(slot)] = jail.Served{Device: root.Dev, Writable: !volume.ReadOnly}
	}
	return s.cell.Serve(served)
}

// SyncVolumes implements runtime.Machine. To freeze them would leave them so for good if the server died.
func (s *sandbox) SyncVolumes() error { return s.cell.SyncServed() }

// checkDeletedFiles refuses a checkpoint that would end the sandbox, since gVisor reads those of a volume into its memory.
func (s *sandbox) checkDeletedFiles() error {
	if bytes, most := s.cell.DeletedBytes(), int64(s.size.MemoryMiB)<<20/deletedShare; bytes > most {
		return errs.New(errs.Conflict, "the sandbox has %d bytes of deleted files open in its volumes, and gVisor can suspend it with %d at most: "+
			"close them, or pause or stop it", bytes, most).With("reason", "deleted_files_open")
	}
	return nil
}

func mountImage(ctx context.Context, path, target string, readOnly bool) error {
	image, err := runtime.OpenImage(ctx, path, readOnly)
	if err != nil {
		return err
	}
	defer image.Close()
	device, err := attachLoop(image)
	if err != nil {
		return errs.New(errs.Precondition, "gVisor needs a loop device for each volume (%w): load the kernel's module loop, or use a VM", err).
			With("reason", "volumes_unsupported")
	}
	defer device.Close()
	flags := uintptr(unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOATIME)
	if readOnly {
		flags |= unix.MS_RDONLY
	}
	if err := unix.Mount(device.Name(), target, "ext4", flags, "noinit_itable,errors=remount-ro"); err != nil {
		return fmt.Errorf("mount a volume: %w", err)
	}
	return nil
}

// attachLoop returns a device that is read-only if the image is, and that lasts while it is open or mounted.
func attachLoop(image *os.File) (*os.File, error) {
	control, err := os.Open(loopControl)
	if err != nil {
		return nil, err
	}
	defer control.Close()
	for {
		number, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
		if err != nil {
			return nil, err
		}
		device, err := os.OpenFile(fmt.Sprint("/dev/loop", number), os.O_RDWR, 0)
		if err != nil {
			return nil, err
		}
		config := unix.LoopConfig{Fd: uint32(image.Fd()), Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR}}
		if err = unix.IoctlLoopConfigure(int(device.Fd()), &config); err == nil {
			return device, nil
		}
		// Another start may have taken the same one.
		if _ = device.Close(); !errors.Is(err, unix.EBUSY) {
			return nil, err
		}
	}
}
