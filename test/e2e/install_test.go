package e2e

import (
	"crypto/rand"
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/hutch-sandbox/hutch/internal/datadir"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/kernel"
	"github.com/hutch-sandbox/hutch/internal/server"
	"github.com/hutch-sandbox/hutch/internal/testhost"
)

var withSystemd = flag.Bool("systemd", false, "run the package's unit under a systemd of the test's own")

func TestAnInstallFromACloneNeedsNoCheckout(t *testing.T) {
	testhost.Require(t)
	checkout, err := filepath.Abs("../..")
	check(t, err)
	commit, err := shell("git -c safe.directory='*' -C ../.. rev-parse HEAD")
	if err != nil {
		t.Skipf("NOT TESTED: an install from a clone, since this is no git checkout: %v", err)
	}
	dir := t.TempDir()
	inDir := func(script string, args ...string) string {
		command := exec.Command("sh", append([]string{"-ec", script, "sh"}, args...)...)
		command.Dir, command.Env = dir, append(environment("HUTCH_LINGER=1ms"), "MAKEFLAGS=")
		return testhost.Output(t, command)
	}
	inDir(`git config --file gitconfig safe.directory '*'; GIT_CONFIG_GLOBAL=$PWD/gitconfig git clone -q --depth 1 "file://$1" clone
		make -s -C clone install DESTDIR="$PWD/a root" PREFIX=/opt/hutch; rm -rf clone`, checkout)
	const installed = "a root/opt/hutch/"
	var version struct{ Commit string }
	check(t, json.Unmarshal([]byte(inDir(`"$1" version --json`, installed+"bin/hutch")), &version))
	equal(t, "the commit", version.Commit, strings.TrimSpace(commit))
	equal(t, "the commit is in the helpers", inDir(`grep -l "$2" "$1"libexec/hutch/hutch-* || :`, installed, version.Commit), "")
	contains(t, "the unit", inDir(`cat "$1"lib/systemd/system/hutch.service`, installed), "ExecStart=/opt/hutch/bin/hutch serve")
	contains(t, "a man page", inDir(`gzip -dc "$1"share/man/man1/hutch-run.1.gz`, installed), "sandbox")

	data := datadir.Dir(filepath.Join(dir, "data"))
	t.Cleanup(func() { check(t, testhost.RemoveData(data)) })
	guestKernel, err := kernel.NewStore(datadir.Dir(os.Getenv(testhost.EnvData)).Kernels()).Current()
	check(t, err)
	check(t, os.WriteFile(filepath.Join(dir, "root.tar"), smallRootTar(t), 0o600))
	equal(t, "a run", inDir(`export HUTCH_CONFIG="$PWD/a root/etc/hutch/hutch.toml"
		"$1" setup --data data --kernel "$2" --modules "${2%/*}/modules" --rootfs root.tar
		"$1" run --data data --runtime gvisor --user root -- sh -c 'echo $((6 * 7))'`, installed+"bin/hutch", guestKernel.Image), "42")
	eventually(t, "the server's exit", func() bool { return !server.Answers(bounded(t), data) })

	left := inDir(`make -s -C "$1" uninstall DESTDIR="$PWD/a root" PREFIX=/opt/hutch; find "a root" ! -type d`, checkout)
	equal(t, "what an uninstall leaves", left, "a root/etc/hutch/hutch.toml")
}

func TestTheOnDemandServerHasTheClientsFile(t *testing.T) {
	data := testhost.Data(t)
	file := configOf(data)
	check(t, os.WriteFile(file, []byte("data = '.'\n[network.ceiling]\nallow = []"), 0o600))
	withFile := func(args ...string) result {
		command := prepare(t, "", append([]string{testhost.Program("hutch"), "--config", filepath.Base(file)}, args...)...)
		command.Dir = string(data)
		return finish(t, command)
	}
	contains(t, "a rule", withFile("create", "--allow", "web.test").stderr, "beyond the operator's ceiling")
	check(t, os.WriteFile(file, []byte("\ndatta = '.'"), 0o600))
	equal(t, "a mistake", withFile("ls"), result{stderr: "hutch: " + file + ", line 2: datta: there is no such setting; the nearest is data\n", code: 1})
	eventually(t, "the server's exit", func() bool { return !server.Answers(bounded(t), data) })
}

// bootSystemd needs version 1 of cgroups. It gives systemd new namespaces, a cgroup below ours in each hierarchy, no device but the
// plainest, no unit but hutch's, and no way to change the kernel's settings, modules or clock.
const bootSystemd = `for group; do
		mkdir "$group"
		for file in cpuset.cpus cpuset.mems; do [ ! -e "$group/$file" ] || cat "$group/../$file" >"$group/$file"; done
		echo $$ >"$group/cgroup.procs"
	done
	exec unshare --pid --fork --kill-child --mount-proc --net --uts --ipc --cgroup sh -ec '
		hierarchies=$(grep " /sys/fs/cgroup/" /proc/mounts)
		mount -t tmpfs -o mode=755 run /run
		mkdir -p /run/dev/net /run/units /run/nothing
		cp -a /dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty /run/dev
		cp -a /dev/net/tun /run/dev/net
		mount --bind /run/dev /dev
		mount -t sysfs -o ro sysfs /sys
		mount -t tmpfs -o mode=755 cgroups /sys/fs/cgroup
		echo "$hierarchies" | while read -r _ folder type options _; do mkdir "$folder"; mount -t "$type" -o "$options" cgroup "$folder"; done
		mount -o remount,ro /sys/fs/cgroup
		for folder in fs kernel vm; do mount --bind -o ro /proc/sys/$folder /proc/sys/$folder; done
		for target in default sysinit basic; do printf "[Unit]\nDefaultDependencies=no\n" >/run/units/$target.target; done
		ln -s /usr/lib/systemd/system/hutch*.service /run/units
		exec setpriv --bounding-set -sys_module,-sys_time,-sys_boot,-sys_rawio,-syslog,-audit_control,-sys_tty_config \
			env -i container=test SYSTEMD_UNIT_PATH=/run/units SYSTEMD_GENERATOR_PATH=/run/nothing SYSTEMD_ENVIRONMENT_GENERATOR_PATH=/run/nothing \
			/lib/systemd/systemd --system --unit default.target --log-target null'`

// enterSystemd takes the process that has run bootSystemd, its cgroups, a script, and that one's arguments.
const enterSystemd = `read -r init _ </proc/$1/task/$1/children || [ -n "$init" ]
	for group in $2; do echo $$ >"$group/cgroup.procs"; done
	script=$3; shift 3
	exec nsenter --all --target "$init" sh -ec "$script" sh "$@"`

// ownCgroups names a new cgroup below this process's in each hierarchy. The end of the test removes them.
func ownCgroups(t *testing.T) (groups []string) {
	name := "/systemd-test-" + rand.Text()
	for line := range strings.Lines(onHost(t, "cat /proc/self/cgroup")) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		hierarchy := strings.TrimPrefix(fields[1], "name=")
		if hierarchy == "" {
			hierarchy = "unified"
		}
		if parent := filepath.Join("/sys/fs/cgroup", hierarchy, fields[2]); fsutil.Exists(parent + "/cgroup.procs") {
			groups = append(groups, parent+name)
		}
	}
	t.Cleanup(func() {
		for _, group := range groups {
			eventually(t, "the removal of "+group, func() bool {
				return !fsutil.Exists(group) || exec.Command("find", group, "-depth", "-type", "d", "-delete").Run() == nil
			})
		}
	})
	return groups
}

// startSystemd returns a function that runs a script under it, which has to succeed.
func startSystemd(t *testing.T, system testhost.System, bootScript string) func(script string, args ...string) string {
	groups := ownCgroups(t)
	boot := system.Command(bootScript, groups...)
	boot.Stderr, boot.SysProcAttr = t.Output(), &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	check(t, boot.Start())
	t.Cleanup(func() { _, _ = boot.Process.Kill(), boot.Wait() })
	inside := func(script string, args ...string) *exec.Cmd {
		return system.Command(enterSystemd, append([]string{strconv.Itoa(boot.Process.Pid), strings.Join(groups, " "), script}, args...)...)
	}
	eventually(t, "systemd", func() bool {
		return inside(`[ "$(cat /proc/1/comm)" = systemd ]; systemctl is-active default.target`).Run() == nil
	})
	return func(script string, args ...string) string { return testhost.Output(t, inside(script, args...)) }
}

func TestRestartingOrUpgradingTheUnitEndsNoSandbox(t *testing.T) {
	testhost.Require(t)
	if !*withSystemd || !fsutil.Exists("/sys/fs/cgroup/systemd/tasks") {
		t.Skip("NOT TESTED: the unit under a real systemd. That takes the flag -systemd, and version 1 of cgroups")
	}
	data, system, deb := testhost.Data(t), testhost.NewSystem(t), testhost.Deb(t)
	system.Install(t, deb)
	equal(t, "what systemd finds amiss", system.Run(t, "systemd-analyze verify /usr/lib/systemd/system/hutch.service 2>&1"), "")
	// This /run is not the machine's, so neither may the users be.
	system.Run(t, `printf 'data = "%s"\nruntime = "gvisor"\njail_users = "1901000000-1901000999"\n' "$1" >/etc/hutch/hutch.toml`, string(data))
	run := startSystemd(t, system, bootSystemd)

	var sandboxes []string
	begin := func(runtimeName string) {
		id := run(`hutch create --runtime "$1"`, runtimeName)
		run(`hutch exec -d --user root "$1" -- sh -c "$2"`, id, counting)
		sandboxes = append(sandboxes, id)
	}
	expectCounting := func(after string) {
		for _, id := range sandboxes {
			contains(t, "the sandbox after "+after, run(`hutch inspect "$1"`, id), "running")
			before := run(`hutch exec "$1" -- sh -c 'cat /log || :'`, id)
			eventually(t, "counting after "+after, func() bool { return len(run(`hutch exec "$1" -- sh -c 'cat /log || :'`, id)) > len(before) })
		}
	}
	begin("gvisor") // by the on-demand server, which then gives way
	seen := map[string]bool{"0": true}
	for _, step := range []string{
		"systemctl start hutch",
		"systemctl restart hutch",
		// The package restarts the unit itself, unless the machine has a policy-rc.d against that, as containers do.
		`dpkg --no-triggers --log /dev/null --install "$1"; [ ! -e /usr/sbin/policy-rc.d ] || systemctl restart hutch`,
		`systemctl kill --kill-whom main --signal KILL hutch; until [ $(systemctl show -P NRestarts hutch) = 1 ] && systemctl -q is-active hutch; do sleep .1; done`,
		"systemctl stop hutch; systemctl daemon-reload; hutch ls; systemctl start hutch",
	} {
		run(step, deb)
		// At once, since a unit that has started is ready.
		run(`HUTCH_URL=http://127.0.0.1:8080 hutch ls`)
		pid := run("systemctl show -P MainPID hutch")
		equal(t, "the server is an earlier one, after "+step, seen[pid], false)
		if seen[pid] = true; len(sandboxes) == 1 {
			begin("gvisor")
			begin("qemu")
		}
		expectCounting(step)
	}
	run(`hutch rm "$@"; systemctl stop hutch`, sandboxes...)
}
