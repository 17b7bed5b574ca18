package jail

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// OnOwnThread runs fn on a thread that ends with it, so fn may change the thread's namespaces and rights for good.
func OnOwnThread(fn func() error) error {
	outcome := make(chan error)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() != os.Getpid() {
			outcome <- fn()
			return
		}
		// Go never ends the first thread, and /proc/self is that one. While it is held here, the next try gets another.
		defer runtime.UnlockOSThread()
		outcome <- OnOwnThread(fn)
	}()
	return <-outcome
}

// HideInherited keeps from children the descriptors that this program was started with. Go does so only for its own.
var HideInherited = sync.OnceValue(func() error {
	entries, err := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		if fd, _ := strconv.Atoi(entry.Name()); fd > 2 {
			unix.CloseOnExec(fd)
		}
	}
	return err
})

func capabilities() (header unix.CapUserHeader, sets [2]unix.CapUserData, err error) {
	header.Version = unix.LINUX_CAPABILITY_VERSION_3
	err = unix.Capget(&header, &sets[0])
	return header, sets, err
}

// renounce leaves this thread its capabilities, and its children no way to have or gain any once they are another user.
func renounce() error {
	for capability := uintptr(0); ; capability++ {
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0); errors.Is(err, unix.EINVAL) {
			break // past the kernel's last
		} else if err != nil {
			return fmt.Errorf("drop the capabilities: %w", err)
		}
	}
	header, sets, err := capabilities()
	if err != nil {
		return err
	}
	sets[0].Inheritable, sets[1].Inheritable = 0, 0
	// Root's keys would go along. Where this call is missing or forbidden, so are those that read them.
	_, _ = unix.KeyctlInt(unix.KEYCTL_JOIN_SESSION_KEYRING, 0, 0, 0, 0)
	return errors.Join(unix.Capset(&header, &sets[0]), unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
}

// answerOpenWithStdin makes each openat whose flags are just O_RDWR return 0, as an error whose number is 0, and likewise each
// fallocate of descriptor 0. Neither call is made. It grants nothing, and so need not look at the architecture.
func answerOpenWithStdin() error {
	return install(slices.Concat(answer(unix.SYS_OPENAT, 2, unix.O_RDWR, 0), answer(unix.SYS_FALLOCATE, 0, 0, 0)))
}

// Refuse fails a system call with a given first argument, in this thread and in all that it starts. It is for a thread of its own.
func (c *Cell) Refuse(call, firstArgument uint32, errno unix.Errno) error {
	c.Filters++
	return errors.Join(c.record(), install(answer(call, 0, firstArgument, errno)))
}

// answer has a call end with an error number, and not be made, if one of its arguments has that value.
func answer(call, argument, value uint32, errno unix.Errno) []unix.SockFilter {
	const numberOffset, argumentsOffset = 0, 16 // in struct seccomp_data
	return []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: numberOffset},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: call, Jf: 3},
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: argumentsOffset + 8*argument},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: value, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(errno)},
	}
}

// install adds one filter, which allows whatever the answers leave.
func install(answers []unix.SockFilter) error {
	filter := slices.Concat(answers, []unix.SockFilter{{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW}})
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&program))); errno != 0 {
		return fmt.Errorf("install a seccomp filter: %w", errno)
	}
	return nil
}

// takeRealIDs changes only this thread, unlike Go's own calls. It stays root in effect.
func takeRealIDs(user int) error {
	const unchanged = ^uintptr(0)
	for _, call := range []uintptr{unix.SYS_SETRESGID, unix.SYS_SETRESUID} {
		if _, _, errno := unix.RawSyscall(call, uintptr(user), unchanged, unchanged); errno != 0 {
			return errno
		}
	}
	return nil
}
