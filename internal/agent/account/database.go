package account

import (
	"errors"
	"io/fs"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// settleTime is longer than a tick of any file system's clock. Within one, a file can change twice and keep its time.
const settleTime = 2 * time.Second

var system = &database{passwdPath: "/etc/passwd", groupPath: "/etc/group"}

// Lookup resolves NAME or UID, with an optional :GROUP or :GID, in the guest's account files. Empty means root. As
// under Docker, a number needs no entry. The caller must not change Groups.
func Lookup(spec string) (Account, error) { return system.lookup(spec, time.Now()) }

// database repeats its last answer for as long as both files are unchanged, since nearly every command has the same user.
type database struct {
	passwdPath, groupPath string

	mu     sync.Mutex
	asked  *question
	answer Account
}

type question struct {
	spec          string
	passwd, group fileVersion
}

type fileVersion struct {
	device, inode   uint64
	size, changedAt int64
}

func versionOf(path string) fileVersion {
	var file unix.Stat_t
	_ = unix.Stat(path, &file) // that it is missing is a version too
	return fileVersion{file.Dev, file.Ino, file.Size, file.Ctim.Nano()}
}

func (d *database) lookup(spec string, now time.Time) (Account, error) {
	q := question{spec, versionOf(d.passwdPath), versionOf(d.groupPath)}
	d.mu.Lock()
	asked, answer := d.asked, d.answer
	d.mu.Unlock()
	if asked != nil && *asked == q {
		return answer, nil
	}
	passwd, passwdErr := readOptional(d.passwdPath)
	group, groupErr := readOptional(d.groupPath)
	if err := errors.Join(passwdErr, groupErr); err != nil {
		return Account{}, err
	}
	answer, err := resolve(spec, passwd, group)
	if err == nil && max(q.passwd.changedAt, q.group.changedAt) < now.Add(-settleTime).UnixNano() {
		d.mu.Lock()
		d.asked, d.answer = &q, answer
		d.mu.Unlock()
	}
	return answer, err
}

func readOptional(path string) (string, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return string(data), err
}
