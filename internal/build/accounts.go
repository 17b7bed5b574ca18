package build

import (
	"archive/tar"
	"context"
	"fmt"
	"path"
	"regexp"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/dockerfile"
)

const (
	defaultAccount = "user"
	firstAccountID = 1000

	passwdFile = "/etc/passwd"
	groupFile  = "/etc/group"
	shadowFile = "/etc/shadow"
)

var accountName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_.-]{0,31}$`)

// editAlways is for a change that depends on nothing but its name and the stage's layers.
func (s *stage) editAlways(ctx context.Context, name string, change func(*editor) error) error {
	return s.cached(name, func() (layer, error) { return s.edit(ctx, "", false, change) })
}

// provideDefaultAccount also lets it use sudo, once the stage has that.
func (s *stage) provideDefaultAccount(ctx context.Context) error {
	return s.editAlways(ctx, "provide the default account", func(e *editor) error {
		if err := s.addAccount(ctx, e, defaultAccount); err != nil {
			return err
		}
		resolved, there, err := e.files.resolve("/etc/sudoers.d/"+defaultAccount, true)
		if err != nil || there != nil {
			return err
		}
		rule, err := s.textFile(defaultAccount+" ALL=(ALL:ALL) NOPASSWD: ALL\n", 0o440, e.now)
		if err != nil {
			return err
		}
		return e.put(resolved, rule)
	})
}

// addAccount does what useradd would for a name that is missing, and needs no program in the image.
func (s *stage) addAccount(ctx context.Context, e *editor, name string) error {
	users, err := s.accountsIn(ctx, passwdFile)
	if _, known := findAmong(users, name); known || err != nil {
		return err
	} else if !accountName.MatchString(name) {
		return invalid("there is no account %.64q, and a new one's name has up to 32 letters, digits, '_', '.' and '-'", name)
	}
	groups, err := s.accountsIn(ctx, groupFile)
	if err != nil {
		return err
	}
	id, shell := freeID(append(users, groups...)), "/bin/sh"
	if _, bash, _ := e.files.resolve("/bin/bash", true); bash != nil {
		shell = "/bin/bash"
	}
	lines, home := map[string]string{}, "/home/"+name
	group, known := findAmong(groups, name)
	if !known {
		group.id, lines[groupFile] = id, fmt.Sprintf("%s:x:%d:\n", name, id)
	}
	lines[passwdFile] = fmt.Sprintf("%s:x:%d:%d::%s:%s\n", name, id, group.id, home, shell)
	if _, shadow, _ := e.files.resolve(shadowFile, true); shadow != nil {
		lines[shadowFile] = name + ":!:::::::\n"
	}
	for file, line := range lines {
		if err := s.appendLine(ctx, e, file, line); err != nil {
			return err
		}
	}
	return e.makeHome(ctx, home, owner{id, group.id})
}

func (s *stage) accountsIn(ctx context.Context, file string) ([]account, error) {
	text, err := s.readAccounts(ctx, file)
	return parseAccounts(text), err
}

func freeID(accounts []account) int {
	taken := map[int]bool{}
	for _, a := range accounts {
		taken[a.id] = true
	}
	id := firstAccountID
	for taken[id] {
		id++
	}
	return id
}

func (s *stage) appendLine(ctx context.Context, e *editor, file, line string) error {
	text, err := s.readAccounts(ctx, file)
	if err != nil {
		return err
	} else if text != "" && !strings.HasSuffix(text, "\n") {
		text += "\n"
	}
	resolved, old, err := e.files.resolve(file, true)
	if err != nil {
		return err
	} else if old != nil && old.kind != tar.TypeReg {
		return invalid("the stage's %s is not a file, so no account can be added", file)
	}
	n, err := s.textFile(text+line, 0o644, e.now)
	if err != nil {
		return err
	} else if old != nil {
		n.mode, n.uid, n.gid = old.mode, old.uid, old.gid
	}
	return e.put(resolved, n)
}

// makeHome fills a new one from /etc/skel. One that is there only changes hands.
func (e *editor) makeHome(ctx context.Context, home string, o owner) error {
	resolved, there, err := e.files.resolve(home, true)
	if err != nil {
		return err
	} else if there != nil {
		e.giveAway(resolved, there, o)
		return nil
	}
	folder := e.newFolder()
	folder.uid, folder.gid = o.uid, o.gid
	if err := e.put(resolved, folder); err != nil {
		return err
	}
	if _, skeleton, _ := e.files.resolve("/etc/skel", true); skeleton.isDir() {
		e.owner = &o
		defer func() { e.owner = nil }()
		// The image's links may put the home inside the skeleton, which would then grow as it is copied.
		return e.copyFolder(without(ctx, dockerfile.Filter{}, skeleton, ""), resolved, false, true)
	}
	return nil
}

// giveAway is chown -R, but leaves out of the layer what has that owner already.
func (e *editor) giveAway(name string, n *node, o owner) {
	if name == "/" {
		return // a home that is a link to the root, or the root itself, is nobody's
	}
	if changed := e.copies[n] != nil; changed || n.uid != o.uid || n.gid != o.gid {
		if n.uid, n.gid, e.copies[n] = o.uid, o.gid, n; !n.isDir() {
			n.mode &^= 0o6000
		}
		markWithFolders(e.touched, name)
	}
	for base, child := range n.children {
		e.giveAway(path.Join(name, base), child, o)
	}
}

// homeOf is "/" for an account that has none, as in a guest.
func (s *stage) homeOf(ctx context.Context, spec string) (string, error) {
	users, err := s.accountsIn(ctx, passwdFile)
	name, _, _ := strings.Cut(spec, ":")
	id, numeric := parseID(name)
	for _, user := range users {
		if user.name == name || numeric && user.id == id {
			return path.Join("/", user.home), nil
		}
	}
	return "/", err
}

// handOver gives the default account all in its home, whichever user's step put it there, and lets anybody write in the
// folders of /usr/local, where package managers install, and in /code.
func (s *stage) handOver(ctx context.Context) error {
	return s.editAlways(ctx, "hand over to the default account", func(e *editor) error {
		users, err := s.accountsIn(ctx, passwdFile)
		if err != nil {
			return err
		}
		if user, known := findAmong(users, defaultAccount); known {
			if resolved, home, _ := e.files.resolve("/home/"+defaultAccount, true); home != nil {
				e.giveAway(resolved, home, owner{user.id, user.groupID})
			}
		}
		for _, name := range []string{"/usr/local", "/code"} {
			resolved, folder, err := e.files.resolve(name, true)
			if err == nil && folder == nil {
				folder = newFolder()
				err = e.put(resolved, folder)
			}
			if err != nil {
				return err
			}
			e.openFolders(resolved, folder)
		}
		return nil
	})
}

func (e *editor) openFolders(name string, n *node) {
	if !n.isDir() || name == "/" {
		return
	}
	if n.mode&0o777 != 0o777 {
		n.mode |= 0o777
		markWithFolders(e.touched, name)
	}
	for base, child := range n.children {
		e.openFolders(path.Join(name, base), child)
	}
}
