package e2e

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/runtime/gvisor/handoff"
	"github.com/hutch-sandbox/hutch/internal/testhost"
)

// timeAttempts takes 100 turns, and prints the medians in microseconds.
const timeAttempts = `python - <<'END'
import socket, statistics, time
def took(host, expected):
    with socket.socket() as s:
        start = time.perf_counter()
        try: s.connect((host, 7)); outcome = None
        except OSError as error: outcome = type(error)
        end = time.perf_counter()
    assert outcome is expected, (host, outcome)
    return 1e6 * (end - start)
cases = ("203.0.113.7", None), ("203.0.113.99", ConnectionRefusedError), ("echo.test", None), ("unlisted.test", socket.gaierror)
print(*map(statistics.median, zip(*[[took(*case) for case in cases] for _ in range(100)])))
END`

// BenchmarkDenial times connects from within a guest, by address and by name.
func BenchmarkDenial(b *testing.B) {
	n := connect(b)
	h := n.host(b, "[network.limits]\ndns_per_second = 100000\n")
	for _, runtimeName := range []string{"gvisor", "qemu"} {
		b.Run(runtimeName, func(b *testing.B) {
			s := n.guest(b, h, runtimeName, "--allow 203.0.113.7 --allow echo.test")
			defer h.cli(b, "rm", s.id)
			var rounds samples
			for b.Loop() {
				rounds.add(b, strings.Fields(s.sh(b, timeAttempts))...)
			}
			m := rounds.report(b, "allowed-µs", "denied-µs", "allowed-name-µs", "denied-name-µs")
			b.ReportMetric(m[1]/m[0], "ratio")
			b.ReportMetric(m[3]/m[2], "name-ratio")
		})
	}
}

// download prints megabytes a second.
const download = `curl -sSf -o /dev/null -w '%%{speed_download}e-6' http://%s/zeros/500000000`

// BenchmarkDownload takes turns between curl on gVisor behind the gateway, which relays by address and reads HTTP by name,
// and curl behind slirp4netns, on gVisor and on Linux.
func BenchmarkDownload(b *testing.B) {
	n := connect(b)
	s := n.guest(b, n.host(b, ""), "gvisor", "--vcpu 2 --allow 203.0.113.11 --allow web.test")
	byAddress := fmt.Sprintf(download, "203.0.113.11")
	onLinux, bare := startSlirp(b), bareGVisor(b, byAddress)
	var rounds samples
	for b.Loop() {
		// runsc takes its namespace's address, so each round needs another.
		rounds.add(b, s.sh(b, byAddress), s.sh(b, fmt.Sprintf(download, "web.test")), onHost(b, startSlirp(b)+bare), onHost(b, onLinux+byAddress))
	}
	m := rounds.report(b, "relayed-MB/s", "proxied-MB/s", "slirp-MB/s", "slirp-linux-MB/s")
	b.ReportMetric(m[0]/m[2], "relayed-ratio")
	b.ReportMetric(m[1]/m[2], "proxied-ratio")
}

// bareGVisor returns the words that run a script on the host's own files, in the caller's network namespace.
func bareGVisor(b *testing.B, script string) string {
	dir := b.TempDir()
	check(b, fsutil.WriteJSON(filepath.Join(dir, "config.json"), specs.Spec{
		Version: specs.Version, Root: &specs.Root{Path: "/", Readonly: true}, Linux: &specs.Linux{
			Namespaces: []specs.LinuxNamespace{{Type: specs.NetworkNamespace, Path: "/proc/self/ns/net"}},
		},
		Process: &specs.Process{Args: []string{"/bin/sh", "-c", script}, Cwd: "/", Env: []string{"PATH=/usr/bin:/bin"}},
	}))
	const nobody = 65534
	return fmt.Sprintf("env '%s' %s --root %s --ignore-cgroups --overlay2=none --directfs=false run --bundle %[3]s bare",
		handoff.Cell{User: nobody, OpenFiles: 4096, FileBytes: 1 << 40}.Variable(), testhost.Program("hutch-runsc"), dir)
}

// startSlirp returns the words that run a program in its namespace. It has the MTU that it is fastest with.
func startSlirp(b *testing.B) string {
	start := func(command *exec.Cmd) {
		check(b, command.Start())
		b.Cleanup(func() { _, _ = command.Process.Kill(), command.Wait() })
	}
	holder := exec.Command("sleep", "1h")
	holder.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET}
	start(holder)
	ready, announce, err := os.Pipe()
	check(b, err)
	defer ready.Close()
	slirp := exec.Command("slirp4netns", "--configure", "--mtu=65520", "--ready-fd=3", strconv.Itoa(holder.Process.Pid), "tap0")
	slirp.ExtraFiles = []*os.File{announce}
	start(slirp)
	check(b, announce.Close())
	_, err = io.ReadFull(ready, make([]byte, 1))
	check(b, err)
	return fmt.Sprintf("env -i PATH=$PATH nsenter --net --target %d ", holder.Process.Pid)
}

// samples has the values of each figure.
type samples [][]float64

func (s *samples) add(b *testing.B, figures ...string) {
	if *s == nil {
		*s = make(samples, len(figures))
	}
	for i, text := range figures {
		value, err := strconv.ParseFloat(text, 64)
		check(b, err)
		(*s)[i] = append((*s)[i], value)
	}
}

func (s samples) report(b *testing.B, units ...string) (medians []float64) {
	b.ReportMetric(0, "ns/op")
	for i, values := range s {
		medians = append(medians, slices.Sorted(slices.Values(values))[len(values)/2])
		b.ReportMetric(medians[i], units[i])
	}
	return medians
}
