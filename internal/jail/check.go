package jail

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/hutch-sandbox/hutch/internal/cgroup"
	"github.com/hutch-sandbox/hutch/internal/errs"
)

// neededCapabilities are for making a jail, and for reaching into one.
var neededCapabilities = []struct {
	name string
	bit  uint
}{
	{"CHOWN", unix.CAP_CHOWN}, {"DAC_OVERRIDE", unix.CAP_DAC_OVERRIDE}, {"KILL", unix.CAP_KILL}, {"MKNOD", unix.CAP_MKNOD},
	{"SETGID", unix.CAP_SETGID}, {"SETPCAP", unix.CAP_SETPCAP}, {"SETUID", unix.CAP_SETUID}, {"SYS_ADMIN", unix.CAP_SYS_ADMIN},
	{"SYS_CHROOT", unix.CAP_SYS_CHROOT}, {"SYS_PTRACE", unix.CAP_SYS_PTRACE},
}

// Check says why this process cannot jail a sandbox as one of those users, and how to change that.
func Check(users Users) error {
	_, err := cgroup.Check()
	return cmp.Or(CheckRights(), err, cmp.Or(users, DefaultUsers).checkMapped())
}

// CheckRights is the part of Check that depends on neither cgroups nor the users.
func CheckRights() error {
	_, sets, err := capabilities()
	var missing []string
	for _, needed := range neededCapabilities {
		if err != nil || sets[0].Effective&(1<<needed.bit) == 0 {
			missing = append(missing, needed.name)
		}
	}
	if len(missing) > 0 {
		return errs.New(errs.Precondition, "cannot jail a sandbox without the capabilities %s: run as root, and give them to a "+
			"container or a service", strings.Join(missing, ", "))
	}
	if unix.Access(claimsFolder, unix.W_OK) != nil && unix.Access(filepath.Dir(claimsFolder), unix.W_OK) != nil {
		return errs.New(errs.Precondition, "cannot write %s, which lists the users that sandboxes run as: mount a tmpfs on /run", claimsFolder)
	}
	return nil
}

func (u Users) checkMapped() error {
	for _, name := range []string{"uid_map", "gid_map"} {
		text, err := os.ReadFile("/proc/self/" + name)
		mapped := err != nil // a kernel without user namespaces has every ID
		for line := range strings.Lines(string(text)) {
			var first, outside, count int
			_, err := fmt.Sscan(line, &first, &outside, &count)
			mapped = mapped || err == nil && first <= u.First && u.Last < first+count
		}
		if !mapped {
			return errs.New(errs.Precondition, "this user namespace lacks the IDs %s: give --jail-users a range that it has", u)
		}
	}
	return nil
}
