package jail_test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/hutch-sandbox/hutch/internal/cgroup"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/jail"
	"github.com/hutch-sandbox/hutch/internal/testhost"
)

var limits = jail.Limits{OpenFiles: 64, FileBytes: 4096, Limits: cgroup.Limits{MemoryBytes: 64 << 20, MilliCPU: 500, Threads: 8}}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func reserve(t *testing.T, users jail.Users) (cell *jail.Cell, folder string, err error) {
	testhost.Require(t)
	folder = t.TempDir()
	t.Cleanup(func() { check(t, jail.Clear(folder)) })
	cell, err = jail.Reserve(folder, users, limits)
	return cell, folder, err
}

// runShell has a jailed shell run a script, and then wait. It returns what that printed.
func runShell(t *testing.T, cell *jail.Cell, mounts []jail.Mount, script string, tools ...string) string {
	t.Helper()
	for _, tool := range append(tools, "sh") {
		program, err := exec.LookPath(tool)
		check(t, err)
		libraries, err := jail.Libraries(program)
		check(t, err)
		for _, m := range append(libraries, jail.Mount{Source: program, Target: "/bin/" + tool, Access: jail.Execute}) {
			if !slices.Contains(mounts, m) {
				mounts = append(mounts, m)
			}
		}
	}
	input, keyboard, err := os.Pipe()
	check(t, err)
	defer input.Close()
	screen, output, err := os.Pipe()
	check(t, err)
	defer screen.Close()
	pidfd, err := cell.Start(jail.Command{
		Args: []string{"/bin/sh", "-c", "read go; " + script + "\nexec >&- 2>&-; read stop"}, Env: []string{"PATH=/bin", jail.LibraryPath},
		Root: jail.Root{Mounts: mounts, Sockets: "run"}, Files: []*os.File{input, output, output},
	})
	check(t, errors.Join(err, output.Close()))
	t.Cleanup(func() {
		check(t, errors.Join(keyboard.Close(), unix.Waitid(unix.P_PIDFD, pidfd, nil, unix.WEXITED, nil), unix.Close(pidfd)))
	})
	fmt.Fprintln(keyboard)
	printed, err := io.ReadAll(screen)
	check(t, err)
	return string(printed)
}

func walls(t *testing.T, cell *jail.Cell, folder string) (flawed []jail.Wall) {
	t.Helper()
	flaws, err := cell.Inspect(folder)
	check(t, err)
	for _, flaw := range flaws {
		flawed = append(flawed, flaw.Wall)
	}
	slices.Sort(flawed)
	return slices.Compact(flawed)
}

func TestAnInmateCanUseOnlyWhatItWasGiven(t *testing.T) {
	cell, folder, err := reserve(t, jail.Users{})
	check(t, err)
	var mounts []jail.Mount
	for name, access := range map[string]jail.Access{"lent": jail.Write, "sealed": jail.Write, "shared": jail.Read} {
		path := filepath.Join(folder, name)
		check(t, errors.Join(os.WriteFile(path, []byte(name), 0o600), cell.Lend(path)))
		mounts = append(mounts, jail.Mount{Source: path, Target: name, Access: access})
	}
	check(t, jail.Seal(filepath.Join(folder, "sealed")))
	printed := runShell(t, cell, mounts, `echo $$ /[!l]* /le*; for try in 'echo more >> lent' 'read x < shared || [ $x ]' 'echo > run/new' \
		'echo > shared' 'echo > sealed' 'echo > new' 'rm lent' 'chmod 777 lent' 'chmod 777 /' 'unshare --user sh -c :' \
		'printf %5000s >> lent' 'ulimit -n 65' 'echo > /../new' 'cd `+folder+`'; do
		if (eval "$try") 2> run/errors; then echo "can $try"; fi
	done`, "rm", "chmod", "unshare")
	var allowed []string
	for line := range strings.Lines(printed) {
		if !strings.HasPrefix(line, "File size limit") {
			allowed = append(allowed, line)
		}
	}
	const want = "1 /bin /run /sealed /shared /lent\ncan echo more >> lent\ncan read x < shared || [ $x ]\ncan echo > run/new\n"
	if got := strings.Join(allowed, ""); got != want {
		t.Errorf("the shell printed:\n%s", got)
	}
	// A shell has no filter of its own.
	if flawed := walls(t, cell, folder); !slices.Equal(flawed, []jail.Wall{jail.WallSeccomp}) {
		t.Errorf("these walls have flaws: %s", flawed)
	}
	if mounted, err := os.ReadFile("/proc/self/mountinfo"); err != nil || strings.Contains(string(mounted), "hutch-users") {
		t.Errorf("the host's mounts are (%v):\n%s", err, mounted)
	}
}

func TestDialFollowsNoLink(t *testing.T) {
	cell, folder, err := reserve(t, jail.Users{})
	check(t, err)
	outside := filepath.Join(folder, "s")
	listener, err := net.Listen("unix", outside)
	check(t, err)
	defer listener.Close()
	check(t, os.Chown(outside, cell.User, cell.User))
	if printed := runShell(t, cell, nil, "ln -s "+outside+" run/link; echo > run/file", "ln"); printed != "" {
		t.Fatal(printed)
	}
	for _, name := range []string{"run/link", "run/file"} {
		if _, err := cell.Dial(t.Context(), name); err == nil || !strings.Contains(err.Error(), "not a socket of the VMM's") {
			t.Errorf("%s gave %v", name, err)
		}
	}
}

func TestASharedFileIsNotLent(t *testing.T) {
	cell, folder, err := reserve(t, jail.Users{})
	check(t, err)
	t.Chdir(folder)
	check(t, errors.Join(os.WriteFile("a", nil, 0o600), os.Link("a", "hard"), os.WriteFile("b", nil, 0o600), os.Symlink("b", "soft")))
	for _, name := range []string{"hard", "soft"} {
		if cell.Lend(name) == nil {
			t.Errorf("a %s link was lent", name)
		}
	}
}

func TestInspectNoticesAnUnconfinedProcess(t *testing.T) {
	cell, folder, err := reserve(t, jail.Users{})
	check(t, err)
	if _, err := cell.Inspect(folder); !errors.Is(err, jail.ErrEmpty) {
		t.Errorf("an empty cell gave %v", err)
	}
	foreign, err := os.Create(filepath.Join(t.TempDir(), "foreign"))
	check(t, err)
	defer foreign.Close()
	loose := exec.Command("sh", "-c", "echo >&2; read stop")
	loose.Env, loose.Stdout, loose.SysProcAttr = []string{"SECRET=1"}, foreign, &syscall.SysProcAttr{}
	_, err = loose.StdinPipe()
	check(t, err)
	greeting, err := loose.StderrPipe()
	check(t, err)
	check(t, jail.OnOwnThread(func() error {
		leave, err := cell.Group.Enter(loose.SysProcAttr)
		if err != nil {
			return err
		}
		return errors.Join(loose.Start(), leave())
	}))
	// Start returns in the middle of the exec, when /proc shows no environment yet.
	_, err = greeting.Read(make([]byte, 1))
	check(t, errors.Join(err, cell.Group.LimitMemory(2*limits.MemoryBytes)))
	want := []jail.Wall{
		jail.WallCapabilities, jail.WallCgroup, jail.WallDescriptors, jail.WallEnvironment, jail.WallNamespaces, jail.WallNoNewPrivs,
		jail.WallRlimits, jail.WallRoot, jail.WallSeccomp, jail.WallUser,
	}
	if inherited, _ := unix.PrctlRetInt(unix.PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0); inherited == 1 {
		want = slices.DeleteFunc(want, func(w jail.Wall) bool { return w == jail.WallNoNewPrivs })
	}
	if flawed := walls(t, cell, folder); !slices.Equal(flawed, want) {
		t.Errorf("only these walls have flaws: %s", flawed)
	}
	check(t, jail.Clear(folder))
	if err := loose.Wait(); err == nil || slices.ContainsFunc(cell.Group, fsutil.Exists) {
		t.Errorf("after Clear the process ended with %v, or %s is left", err, cell.Group)
	}
}

func TestNoTwoCellsShareAUser(t *testing.T) {
	first := jail.DefaultUsers.Last + 1 + 2*os.Getpid()
	two := jail.Users{First: first, Last: first + 1}
	a, folder, errA := reserve(t, two)
	b, _, errB := reserve(t, two)
	check(t, errors.Join(errA, errB))
	if _, _, err := reserve(t, two); a.User == b.User || !errors.Is(err, errs.Exhausted) {
		t.Fatalf("the users are %d and %d, and a third cell gave %v", a.User, b.User, err)
	}
	check(t, jail.Clear(folder))
	if again, _, err := reserve(t, two); err != nil || again.User != a.User {
		t.Errorf("after Clear: %+v, %v", again, err)
	}
}

func TestARecordNamesOnlyHutchsCgroups(t *testing.T) {
	const whole = `{"user":7,"cgroup":["/sys/fs/cgroup/hutch-A"]}` + "\n"
	for record, wantUser := range map[string]int{
		"": 0, whole: 7, whole + `{"user":8,"cgroup":["/sys/fs/cg`: 7, `{"user":7}`: 0, `{"user":7,"cgroup":["/sys/fs/cgroup/service"]}`: 0,
	} {
		folder := t.TempDir()
		check(t, os.WriteFile(filepath.Join(folder, "cell.json"), []byte(record), 0o600))
		if cell, err := jail.Find(folder); err != nil || (cell == nil) != (wantUser == 0) || cell != nil && cell.User != wantUser {
			t.Errorf("%q gave %+v, %v", record, cell, err)
		}
	}
}

func TestUsersFlag(t *testing.T) {
	for text, valid := range map[string]bool{
		jail.DefaultUsers.String(): true, "70000-70000": true, "2000-65533": true,
		"": false, "70000": false, "70001-70000": false, "0-100": false, "60000-65534": false, "65535-70000": false, "70000-4294967295": false,
	} {
		var users jail.Users
		if err := users.Set(text); (err == nil) != valid || valid && users.String() != text {
			t.Errorf("%q gave %s, %v", text, users, err)
		}
	}
}
