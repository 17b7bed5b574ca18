package build

import (
	"archive/tar"
	"context"
	"io"
	"slices"
	"strconv"
	"strings"
)

const maxAccountFileBytes = 16 << 20

type owner struct{ uid, gid int }

// findOwner reads USER or UID, with an optional :GROUP or :GID, by the stage's own accounts. As under Docker, a name on
// its own brings its group, and a number on its own is the group too.
func (s *stage) findOwner(ctx context.Context, spec string) (*owner, error) {
	if spec == "" {
		return nil, nil
	}
	user, group, _ := strings.Cut(spec, ":")
	var o owner
	var err error
	if o.uid, o.gid, err = s.findAccount(ctx, passwdFile, user); err == nil && group != "" {
		o.gid, _, err = s.findAccount(ctx, groupFile, group)
	}
	return &o, err
}

// account is a line of /etc/passwd, or of /etc/group, where only the name and the ID count.
type account struct {
	name        string
	id, groupID int
	home        string
}

func parseAccounts(text string) (all []account) {
	for line := range strings.Lines(text) {
		fields := strings.SplitN(strings.TrimSpace(line)+":::::", ":", 7)
		if id, valid := parseID(fields[2]); valid {
			groupID, _ := parseID(fields[3])
			all = append(all, account{fields[0], id, groupID, fields[5]})
		}
	}
	return all
}

func findAmong(all []account, name string) (account, bool) {
	if i := slices.IndexFunc(all, func(a account) bool { return a.name == name }); i >= 0 {
		return all[i], true
	}
	return account{}, false
}

func (s *stage) findAccount(ctx context.Context, file, name string) (id, groupID int, err error) {
	if id, numeric := parseID(name); numeric || name == "root" || name == "" {
		return id, id, nil
	}
	text, err := s.readAccounts(ctx, file)
	if err != nil {
		return 0, 0, err
	}
	if found, known := findAmong(parseAccounts(text), name); known {
		return found.id, found.groupID, nil
	}
	return 0, 0, invalid("the stage's %s has no %.64q: add it in an earlier step, or give a number", file, name)
}

func (s *stage) readAccounts(ctx context.Context, file string) (string, error) {
	files, err := s.files(ctx)
	if err != nil {
		return "", err
	}
	_, n, err := files.resolve(file, true)
	if err != nil || n == nil || n.kind != tar.TypeReg {
		return "", err
	} else if n.content.size > maxAccountFileBytes {
		return "", invalid("the stage's %s is over the limit of %d MiB: give a number", file, maxAccountFileBytes>>20)
	}
	if err := s.spool.fetch(ctx, s.Store, n); err != nil {
		return "", err
	}
	text, err := io.ReadAll(s.spool.open(n.content))
	return string(text), err
}

func parseID(text string) (int, bool) {
	id, err := strconv.ParseUint(text, 10, 31)
	if err != nil {
		return 0, false
	}
	return int(id), true
}
