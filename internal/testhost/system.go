package testhost

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// overlays lets a package be installed. An overlay hides the mounts below it, as a container has in /etc, so those are copied.
const overlays = `mount -t tmpfs layers "$1"
	cd "$1"
	for folder in usr etc var/lib/dpkg; do
		mkdir -p "upper/$folder" "work/$folder"
		[ $folder != etc ] || cp -L /etc/hosts /etc/resolv.conf upper/etc || true
		mount -t overlay overlay -o "lowerdir=/$folder,upperdir=upper/$folder,workdir=work/$folder" "/$folder"
	done
	rm -rf /etc/hutch
	[ ! -d /run/systemd/system ] || { mkdir upper/run; cp -a /run/systemd/resolve upper/run || true; mount --bind upper/run /run/systemd; }
	echo ready
	read -r _`

// System is this machine in a mount namespace of a test's own, where changes to /usr, /etc and dpkg's records end with the test.
type System struct{ holder int }

// NewSystem returns one whose packages' scripts find no systemd running.
func NewSystem(t testing.TB) System {
	t.Helper()
	holder := exec.Command("unshare", "--mount", "--propagation", "private", "sh", "-ec", overlays, "sh", t.TempDir())
	holder.Stderr = t.Output()
	end, _ := holder.StdinPipe()
	output, _ := holder.StdoutPipe()
	if err := holder.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = end.Close(), holder.Wait() })
	if line, _ := bufio.NewReader(output).ReadString('\n'); line != "ready\n" {
		t.Fatal("cannot lay overlays over /usr and /etc")
	}
	return System{holder.Process.Pid}
}

// Command is a shell script with its arguments. It runs in /, with none of the caller's HUTCH_ variables.
func (s System) Command(script string, args ...string) *exec.Cmd {
	command := exec.Command("nsenter", append([]string{"--mount", "--target", strconv.Itoa(s.holder), "sh", "-ec", script, "sh"}, args...)...)
	command.Env = append(slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, "HUTCH_") }),
		"PATH=/usr/sbin:/usr/bin:/sbin:/bin")
	return command
}

// Run returns what a script that has to succeed prints.
func (s System) Run(t testing.TB, script string, args ...string) string {
	t.Helper()
	return Output(t, s.Command(script, args...))
}

// Install installs a .deb, whose dependencies the machine must have.
func (s System) Install(t testing.TB, deb string) {
	t.Helper()
	s.Run(t, `dpkg --no-triggers --log /dev/null --force-confmiss --force-confnew --install "$1"`, deb)
}

// Output returns what a command that has to succeed prints.
func Output(t testing.TB, command *exec.Cmd) string {
	t.Helper()
	command.Stderr = t.Output()
	output, err := command.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", command, err, output)
	}
	return strings.TrimSpace(string(output))
}

// Deb packs the built programs as `make dist` does, for a test that is two folders below the checkout.
func Deb(t testing.TB) string {
	t.Helper()
	out := t.TempDir()
	Output(t, exec.Command("env", "GZIP_LEVEL=1", "../../scripts/package.sh", "dist", os.Getenv(EnvBin), os.Getenv(EnvBin), "amd64", out))
	debs, _ := filepath.Glob(filepath.Join(out, "*.deb"))
	if len(debs) != 1 {
		t.Fatalf("the packages are %q", debs)
	}
	return debs[0]
}
