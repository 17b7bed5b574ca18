package microvm

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// createTap makes TapName in this thread's network namespace, which the VMM has no right to do. It returns the device, or leaves
// it for the user to open by name.
func createTap(user int, byName bool) ([]*os.File, error) {
	fd, err := unix.Open(tunDevice, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: tunDevice, Err: err}
	}
	request, _ := unix.NewIfreq(TapName) // fails only for a long name
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI | unix.IFF_VNET_HDR)
	if err = unix.IoctlIfreq(fd, unix.TUNSETIFF, request); err == nil && !byName {
		return []*os.File{os.NewFile(uintptr(fd), TapName)}, nil
	} else if err == nil {
		err = errors.Join(unix.IoctlSetInt(fd, unix.TUNSETOWNER, user), unix.IoctlSetInt(fd, unix.TUNSETPERSIST, 1))
	}
	if err := errors.Join(err, unix.Close(fd)); err != nil {
		return nil, fmt.Errorf("make a tap device: %w", err)
	}
	return nil, nil
}
