package account

import (
	"os"
	"strconv"
	"strings"
)

const maxNameBytes = 256

// Names are those of users and groups, as of one moment.
type Names struct{ users, groups []entry }

// ReadNames takes a file that it cannot read as an empty one.
func ReadNames() Names {
	passwd, _ := os.ReadFile(system.passwdPath)
	group, _ := os.ReadFile(system.groupPath)
	return Names{entries(string(passwd), 6), entries(string(group), 3)}
}

// User is the number itself, if that has no name.
func (n Names) User(uid uint32) string { return nameOf(n.users, uid) }

// Group is as User.
func (n Names) Group(gid uint32) string { return nameOf(n.groups, gid) }

func nameOf(all []entry, id uint32) string {
	number := strconv.FormatUint(uint64(id), 10)
	if e, found := find(all, number); found && len(e.fields[0]) <= maxNameBytes {
		return strings.ToValidUTF8(e.fields[0], "?")
	}
	return number
}
