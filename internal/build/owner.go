package build

import (
	"archive/tar"
	"context"
	"io"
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
	if o.uid, o.gid, err = s.findAccount(ctx, "/etc/passwd", user); err == nil && group != "" {
		o.gid, _, err = s.findAccount(ctx, "/etc/group", group)
	}
	return &o, err
}

// findAccount returns the numbers in the third and fourth fields of a name's line. A group's has no use for the second.
func (s *stage) findAccount(ctx context.Context, file, name string) (id, groupID int, err error) {
	if id, numeric := parseID(name); numeric || name == "root" || name == "" {
		return id, id, nil
	}
	text, err := s.readAccounts(ctx, file)
	if err != nil {
		return 0, 0, err
	}
	for line := range strings.Lines(text) {
		if fields := strings.Split(strings.TrimSpace(line)+":", ":"); len(fields) > 3 && fields[0] == name {
			if id, valid := parseID(fields[2]); valid {
				groupID, _ = parseID(fields[3])
				return id, groupID, nil
			}
		}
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
