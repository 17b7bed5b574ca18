package fsutil

import (
	"os"

	"golang.org/x/sys/unix"
)

// widePipeBytes is the most that Linux allows any user by default.
const widePipeBytes = 1 << 20

// WidenPipe lets a pipe's two ends take turns less often. The room costs memory only while it holds data. Another kind of
// file, or a user who has too many wide pipes, is left as it is.
func WidenPipe(pipe *os.File) {
	if raw, err := pipe.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _, _ = unix.FcntlInt(fd, unix.F_SETPIPE_SZ, widePipeBytes) })
	}
}
