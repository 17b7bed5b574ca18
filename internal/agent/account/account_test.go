package account

import (
	"errors"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

const (
	testPasswd = `#old:x:1000:0::/old:/bin/sh
1000:x:0:0::/impostor:/bin/sh
4294967295:x:0:0::/impostor:/bin/sh
root:x:0:0:root:/root:/bin/sh

short:x:7
ann:x:1000:1000:Ann,,,:/home/ann:/bin/sh
ann:x:1001:1001::/second:/bin/sh
:x:5:5::/:/bin/sh
minus:x:4294967295:1::/:/bin/sh
badgroup:x:8:-1::/:/bin/sh
homeless:x:9:9::`
	testGroup = "50:x:0:\nroot:x:0:\nann:x:1000:ann\n#sudo:x:27:ann\nstaff:x:50:bob,ann\r\nnear:x:51:anna,an\nbare:x:52\n"
)

func TestResolve(t *testing.T) {
	root := Account{"root", 0, 0, []uint32{0}, "/root"}
	ann := func(groups ...uint32) Account { return Account{"ann", 1000, groups[0], groups, "/home/ann"} }
	for spec, want := range map[string]Account{
		"":          root,
		"root":      root,
		":staff":    {"root", 0, 50, []uint32{50}, "/root"},
		"ann":       ann(1000, 50),
		"1000":      ann(1000, 50), // neither the comment nor the user of that name
		"ann:staff": ann(50),
		"ann:50":    ann(50), // not the group of that name
		"ann:bare":  ann(52),
		"ann:777":   ann(777),
		"homeless":  {"homeless", 9, 9, []uint32{9}, "/"},
		"4242":      {"4242", 4242, 0, []uint32{0}, "/"},
		"5:5":       {"5", 5, 5, []uint32{5}, "/"}, // a line without a name is no entry
	} {
		if got, err := resolve(spec, testPasswd, testGroup); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q: got %+v, %v; want %+v", spec, got, err, want)
		}
	}
}

func TestResolveRefuses(t *testing.T) {
	for _, spec := range []string{
		"bob", "short", "#old", "minus", "badgroup", "-1", "4294967295", "2147483648",
		"ann:", "ann:nobody", "ann:-1", "ann:4294967295", "ann:staff:more",
	} {
		if got, err := resolve(spec, testPasswd, testGroup); err == nil {
			t.Errorf("%q: got %+v", spec, got)
		}
	}
}

func TestRootNeedsNoFiles(t *testing.T) {
	passwd, err := readOptional(filepath.Join(t.TempDir(), "missing"))
	if err != nil {
		t.Fatal(err)
	}
	if got, err := resolve("", passwd, ""); err != nil || !reflect.DeepEqual(got, Account{"root", 0, 0, []uint32{0}, "/"}) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func FuzzResolve(f *testing.F) {
	for _, spec := range []string{"", "ann", "1000:50", "5", "4294967295"} {
		f.Add(spec, testPasswd, testGroup)
	}
	f.Fuzz(func(t *testing.T, spec, passwd, group string) {
		a, err := resolve(spec, passwd, group)
		if err != nil {
			return
		}
		if a.Name == "" || a.Home == "" || len(a.Groups) == 0 || a.Groups[0] != a.GID {
			t.Fatalf("incomplete: %+v", a)
		}
		for _, id := range append(a.Groups, a.UID) {
			if id > math.MaxInt32 {
				t.Fatalf("an ID is out of range: %+v", a)
			}
		}
		userPart, groupPart, _ := strings.Cut(spec, ":")
		if uid, err := strconv.ParseUint(userPart, 10, 64); err == nil && uid != uint64(a.UID) {
			t.Fatalf("asked for UID %d, got %+v", uid, a)
		}
		if gid, err := strconv.ParseUint(groupPart, 10, 64); err == nil && gid != uint64(a.GID) {
			t.Fatalf("asked for GID %d, got %+v", gid, a)
		}
	})
}

func TestDoHasTheAccountsPermissions(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can act as another account")
	}
	t.Chdir(t.TempDir()) // the folders above it are closed to others
	if err := errors.Join(os.Chmod(".", 0o777), os.WriteFile("secret", nil, 0o640), os.WriteFile("shared", nil, 0o640)); err != nil {
		t.Fatal(err)
	}
	if err := os.Chown("shared", 0, 50); err != nil {
		t.Skipf("other accounts are out of reach here: %v", err)
	}
	ann := Account{UID: 1000, GID: 1001, Groups: []uint32{1001, 50}}
	read := func(name string) error {
		_, err := os.ReadFile(name)
		return err
	}
	if err := ann.Do(func() error { return read("secret") }); !errors.Is(err, fs.ErrPermission) {
		t.Errorf("root's file gave %v", err)
	}
	if err := ann.Do(func() error { return errors.Join(read("shared"), os.WriteFile("own", nil, 0o600)) }); err != nil {
		t.Fatal(err)
	}
	var stat syscall.Stat_t
	if err := syscall.Stat("own", &stat); err != nil || stat.Uid != 1000 || stat.Gid != 1001 {
		t.Errorf("the new file belongs to %d:%d, %v", stat.Uid, stat.Gid, err)
	}
	if err := read("secret"); err != nil {
		t.Errorf("the caller lost its own permissions: %v", err)
	}
}
