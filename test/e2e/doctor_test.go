package e2e

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/hutch-sandbox/hutch/internal/doctor"
	"github.com/hutch-sandbox/hutch/internal/testhost"
)

// breakages are scripts that spoil one prerequisite, in a mount namespace of their own, and then run "$@". In them,
// `fake TEXT FILE` hides a file's content, and $BIN is a folder with the programs.
var breakages = []struct {
	check  string
	status doctor.Status
	script string
}{
	{"platform", doctor.Failure, `fake 4.19.0 /proc/sys/kernel/osrelease`},
	{"wsl", doctor.Failure, `fake 4.4.0-19041-Microsoft /proc/sys/kernel/osrelease`},
	{"wsl", doctor.Warning, `fake 5.15.167.4-microsoft-standard-WSL2 /proc/sys/kernel/osrelease; hide /dev/kvm`},
	{"privileges", doctor.Failure, `set -- setpriv --reuid 65534 --regid 65534 --clear-groups "$@"`},
	{"privileges", doctor.Failure, `set -- setpriv --bounding-set -sys_admin "$@"`},
	{"privileges", doctor.Failure, `set -- setpriv --bounding-set -net_admin "$@"`},
	{"tun", doctor.Failure, `mount -t tmpfs none /dev/net`},
	{"mkfs", doctor.Failure, `hide "$(readlink -f "$(command -v mkfs.ext4)")"`},
	{"cgroups", doctor.Failure, `mount -t tmpfs none /sys/fs/cgroup`},
	{"jail", doctor.Failure, `set -- setpriv --bounding-set -sys_ptrace "$@"`},
	{"jail", doctor.Failure, `mount -t tmpfs -o ro none /run`},
	{"data-folder", doctor.Failure, `mount --bind -o ro "$HUTCH_DATA" "$HUTCH_DATA"`},
	{"disk-space", doctor.Failure, `mount -t tmpfs -o size=1m none "$HUTCH_DATA"`},
	{"open-files", doctor.Failure, `ulimit -n 100`},
	{"open-files", doctor.Warning, `ulimit -n 1024`},
	{"inotify", doctor.Warning, `fake 8 /proc/sys/fs/inotify/max_user_instances`},
	{"agent", doctor.Failure, `hide "$BIN/hutch-agent"`},
	{"agent", doctor.Failure, `mount --bind /bin/true "$BIN/hutch-agent"`},
	{"kernel", doctor.Failure, `mount -t tmpfs none "$HUTCH_DATA/kernels"`},
	{"template", doctor.Failure, `mount -t tmpfs none "$HUTCH_DATA/templates"`},
	{"runtime", doctor.Failure, `hide "$(command -v qemu-system-x86_64)"; export HUTCH_RUNTIME=qemu`},
	{"runtime", doctor.Failure, `hide /dev/kvm; export HUTCH_RUNTIME=qemu HUTCH_QEMU_ACCEL=kvm`},
	{"runtime", doctor.Failure, `hide "$BIN/hutch-runsc"; export HUTCH_RUNTIME=gv`},
	{"runtime", doctor.Failure, `hide /dev/kvm; export HUTCH_REQUIRE_ISOLATION=vm`},
	{"runtime", doctor.Failure, `export HUTCH_RUNTIME=firecracker HUTCH_FIRECRACKER=/bin/false`},
}

const breakageTools = `set -e; PATH=$PATH:/usr/sbin:/sbin
	fake() { echo "$1" > "$SCRATCH/fake"; mount --bind "$SCRATCH/fake" "$2"; }
	hide() { [ ! -e "$1" ] || mount --bind /dev/null "$1"; }
`

func TestDoctorAndServeNameEachBrokenPrerequisite(t *testing.T) {
	testhost.Require(t)
	// Where any user can run them.
	bin, err := os.MkdirTemp("", "hutch-test-")
	check(t, err)
	t.Cleanup(func() { check(t, os.RemoveAll(bin)) })
	check(t, os.Chmod(bin, 0o755))
	check(t, exec.Command("install", testhost.Program("hutch"), testhost.Program("hutch-agent"), testhost.Program("hutch-runsc"), bin).Run())
	data := testhost.Data(t)

	for _, b := range breakages {
		t.Run(b.check, func(t *testing.T) {
			broken := func(args ...string) *exec.Cmd {
				command := prepare(t, data, append([]string{"sh", "-c", breakageTools + b.script + `; exec "$@"`, "-", filepath.Join(bin, "hutch")}, args...)...)
				command.Env = append(command.Env, "BIN="+bin, "SCRATCH="+t.TempDir())
				command.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
				return command
			}
			// Every other case would wait for the same probe guests.
			args := []string{"doctor", "--json"}
			if b.check != "runtime" || strings.Contains(b.script, "HUTCH_RUNTIME=gv") {
				args = append(args, "--qemu", "/no/qemu", "--firecracker", "/no/firecracker")
			}
			findings, _ := diagnose(t, broken(args...))
			finding := findings[b.check]
			if finding.Status != b.status || finding.Fix == "" {
				t.Fatalf("after `%s`, doctor says %+v", b.script, finding)
			}

			serve, log := broken("serve", "--listen", "127.0.0.1:0"), &transcript{}
			serve.Stderr = log
			check(t, serve.Start())
			if b.status == doctor.Warning {
				eventually(t, "the server", func() bool { return listening.MatchString(log.String()) })
				check(t, serve.Process.Signal(syscall.SIGTERM))
			}
			equal(t, "whether serve failed", serve.Wait() != nil, b.status == doctor.Failure)
			if text := log.String(); !strings.Contains(text, "check="+b.check) && !strings.Contains(text, "\n  "+b.check+": ") {
				t.Errorf("serve does not name it: %s", text)
			}
			if finding.StopsSetup() && !slices.Contains([]string{"agent", "kernel", "template", "runtime"}, b.check) {
				contains(t, "setup", finish(t, broken("setup")).stderr, "\n  "+b.check+": ")
			}
		})
	}
}

func diagnose(t *testing.T, command *exec.Cmd) (byCheck map[string]doctor.Finding, code int) {
	t.Helper()
	got := finish(t, command)
	var findings []doctor.Finding
	if err := json.Unmarshal([]byte(got.stdout), &findings); err != nil {
		t.Fatalf("%v: %+v", err, got)
	}
	byCheck = map[string]doctor.Finding{}
	for _, finding := range findings {
		byCheck[finding.Check] = finding
	}
	equal(t, "the checks that were made", len(byCheck), 20)
	equal(t, "whether doctor fails", got.code != 0, doctor.Verdict(findings) != nil)
	return byCheck, got.code
}

func TestDoctorBootsGuestsToJudgeKVM(t *testing.T) {
	data := testhost.Data(t)
	findings, code := diagnose(t, prepare(t, data, testhost.Program("hutch"), "doctor", "--json"))
	equal(t, "the exit code on a host that works", code, 0)
	contains(t, "qemu-emulated", findings["qemu-emulated"].Summary, "booted a guest")
	contains(t, "gvisor", findings["gvisor"].Summary, "booted a guest")
	if findings["kvm"].Status != doctor.OK {
		contains(t, "the choice", findings["runtime"].Summary, "gvisor (application-kernel), because firecracker (vm): ")
	}
	equal(t, "whether KVM is said to work", findings["kvm"].Status == doctor.OK, findings["qemu"].Status == doctor.OK || findings["firecracker"].Status == doctor.OK)

	// A guest that misses its deadline is what a useless KVM looks like.
	findings, code = diagnose(t, prepare(t, data, testhost.Program("hutch"), "doctor", "--json", "--runtime", "qemu", "--probe-timeout", "10ms"))
	equal(t, "the exit code when no guest boots", code, 1)
	contains(t, "qemu-emulated", findings["qemu-emulated"].Summary, "did not boot within")
	equal(t, "the processes left", machines(string(data)), 0)
}
