// Package account looks up guest accounts, and acts with their file permissions.
//
// It reads /etc/passwd and /etc/group itself, since os/user remembers the first answer for the current user and fails
// on an image that has neither file.
package account

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Account is who a process runs as.
type Account struct {
	Name     string
	UID, GID uint32
	Groups   []uint32
	Home     string
}

func resolve(spec, passwd, group string) (Account, error) {
	userName, groupName, hasGroup := strings.Cut(spec, ":")
	a, found := findUser(cmp.Or(userName, "root"), passwd)
	if !found {
		return Account{}, fmt.Errorf("the guest has no user %q", userName)
	}
	groups := entries(group, 3)
	if !hasGroup {
		a.Groups = []uint32{a.GID}
		for _, g := range groups {
			if g.hasMember(a.Name) && !slices.Contains(a.Groups, g.id) {
				a.Groups = append(a.Groups, g.id)
			}
		}
		return a, nil
	}
	if g, found := find(groups, groupName); found {
		a.GID = g.id
	} else if a.GID, found = parseID(groupName); !found {
		return Account{}, fmt.Errorf("the guest has no group %q", groupName)
	}
	a.Groups = []uint32{a.GID}
	return a, nil
}

func findUser(name, passwd string) (Account, bool) {
	if e, found := find(entries(passwd, 6), name); found {
		gid, valid := parseID(e.fields[3])
		return Account{Name: e.fields[0], UID: e.id, GID: gid, Home: cmp.Or(e.fields[5], "/")}, valid
	}
	uid, numeric := parseID(name)
	return Account{Name: name, UID: uid, Home: "/"}, numeric || name == "root"
}

// entry is a line of either file; both have the name first and the number third.
type entry struct {
	id     uint32
	fields []string
}

func (e entry) hasMember(name string) bool {
	return len(e.fields) > 3 && slices.Contains(strings.Split(e.fields[3], ","), name)
}

func entries(file string, minFields int) []entry {
	var all []entry
	for line := range strings.Lines(file) {
		fields := strings.Split(strings.TrimSpace(line), ":")
		if len(fields) < minFields || fields[0] == "" || fields[0][0] == '#' {
			continue
		}
		if id, valid := parseID(fields[2]); valid {
			all = append(all, entry{id, fields})
		}
	}
	return all
}

// find never takes digits for a name. An image could otherwise make UID 1000 mean root, with a user called "1000".
func find(all []entry, nameOrID string) (entry, bool) {
	isName := strings.Trim(nameOrID, "0123456789") != ""
	id, numeric := parseID(nameOrID)
	for _, e := range all {
		if isName && e.fields[0] == nameOrID || numeric && e.id == id {
			return e, true
		}
	}
	return entry{}, false
}

// parseID stops at 2^31, which keeps out the ID -1: to the kernel that means "stay as you are", which is root.
func parseID(text string) (uint32, bool) {
	id, err := strconv.ParseUint(text, 10, 31)
	if err != nil {
		return 0, false
	}
	return uint32(id), true
}

// Do runs fn with the account's file permissions, so that the kernel decides on access and ownership.
func (a Account) Do(fn func() error) error {
	result := make(chan error, 1)
	go func() {
		// Never unlocked: the thread, with its changed identity, ends with the goroutine.
		runtime.LockOSThread()
		groups := make([]int, len(a.Groups))
		for i, gid := range a.Groups {
			groups[i] = int(gid)
		}
		if err := errors.Join(unix.Setgroups(groups), unix.Setfsgid(int(a.GID)), unix.Setfsuid(int(a.UID))); err != nil {
			result <- err
			return
		}
		result <- fn()
	}()
	return <-result
}

// RegainPrivileges is for the fn of Do. The account is then only the owner of what that makes.
func RegainPrivileges() error {
	header, sets := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return err
	}
	sets[0].Effective, sets[1].Effective = sets[0].Permitted, sets[1].Permitted
	return unix.Capset(&header, &sets[0])
}
