package e2e

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	goruntime "runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hutch-sandbox/hutch/internal/datadir"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/guest"
	"github.com/hutch-sandbox/hutch/internal/jail"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/runtime/microvm"
	"github.com/hutch-sandbox/hutch/internal/runtime/qemu"
	"github.com/hutch-sandbox/hutch/internal/testhost"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

// bareMachine is a snapshot of the same kernel, image and devices, with a shell on its serial console. hutch makes it,
// and has no part in restoring it: no disk is cloned, no jail made, nothing recorded, and the agent stays idle.
type bareMachine struct {
	dir  string
	args []string
}

func newBareMachine(b *testing.B, data datadir.Dir, size runtime.Size) bareMachine {
	ctx, dir, driver := bounded(b), filepath.Join(data.Probes(), "bare"), &qemu.Driver{Emulated: true}
	rt := microvm.New(driver, data, testhost.Program("hutch-agent"), jail.DefaultUsers)
	check(b, os.MkdirAll(dir, 0o700))
	check(b, rt.Format(ctx, dir, size, baseImage(b, data)))
	machine, err := rt.Boot(ctx, dir)
	check(b, err)
	defer machine.Kill()
	agent, err := guest.Connect(ctx, machine)
	check(b, err)
	check(b, agent.Configure(ctx, "bare"))
	check(b, agent.Start(ctx, wire.Command{ID: "shell", Env: baseTemplate(b, data).Config.Env, Argv: []string{"sh", "-c",
		"/bin/echo; stty -F /dev/ttyS0 raw -echo clocal; sh </dev/ttyS0 >/dev/ttyS0 2>/dev/null & sleep 2; sync"}}))
	_, err = agent.Drain(ctx, "shell", func(guest.Event) {})
	check(b, err)
	agent.Close()
	time.Sleep(time.Second) // for the agent to settle
	check(b, machine.Pause(ctx))
	check(b, machine.Suspend(ctx))
	args := driver.Arguments(size, runtime.Limits{}, microvm.Drives(), microvm.MemoryFile)
	args = append(args, "-chardev", "stdio,id=console,signal=off", "-netdev", "tap,id=net,script=no,downscript=no")
	return bareMachine{dir, slices.Concat([]string{"vmm/" + qemu.Name}, args, qemu.IncomingArguments)}
}

// firstOutput is from starting QEMU to the first line of /bin/echo.
func (m bareMachine) firstOutput(b *testing.B) time.Duration {
	// Without the jail, QEMU may punch holes in its memory's file.
	memory := filepath.Join(m.dir, microvm.MemoryFile)
	check(b, fsutil.Clone(filepath.Join(m.dir, runtime.SnapshotFolder, microvm.MemoryFile), memory))
	defer os.Remove(memory) //nolint:errcheck // the next turn would fail
	check(b, fsutil.Sync(memory))

	// QEMU's tap device needs a namespace, which is made before the clock starts.
	goruntime.LockOSThread()
	defer goruntime.UnlockOSThread()
	home, err := os.Open("/proc/thread-self/ns/net")
	check(b, err)
	defer home.Close()
	check(b, unix.Unshare(unix.CLONE_NEWNET))
	defer func() { check(b, unix.Setns(int(home.Fd()), unix.CLONE_NEWNET)) }()

	vmm := exec.CommandContext(bounded(b), m.args[0], m.args[1:]...)
	vmm.Dir, vmm.Env, vmm.Stderr = m.dir, []string{"QEMU_MODULE_DIR=vmm"}, os.Stderr
	vmm.ExtraFiles = []*os.File{m.listen(b, "monitor"), m.listen(b, "agent"), m.state(b)}
	keyboard, err := vmm.StdinPipe()
	check(b, err)
	screen, err := vmm.StdoutPipe()
	check(b, err)

	start := time.Now()
	check(b, vmm.Start())
	defer func() { _, _ = vmm.Process.Kill(), vmm.Wait() }()
	monitor, err := fsutil.DialUnix(bounded(b), filepath.Join(m.dir, "monitor"))
	check(b, err)
	defer monitor.Close()
	// During a load, cont makes the guest run as soon as that has ended.
	fmt.Fprintln(monitor, `{"execute":"qmp_capabilities"}{"execute":"cont"}`)
	for messages, event := json.NewDecoder(monitor), (struct{ Event string }{}); event.Event != "RESUME"; {
		check(b, messages.Decode(&event))
	}
	fmt.Fprintln(keyboard, "/bin/echo hi")
	line, err := bufio.NewReader(screen).ReadString('\n')
	took := time.Since(start)
	check(b, err)
	equal(b, "the console", strings.TrimSpace(line), "hi")
	return took
}

func (m bareMachine) listen(b *testing.B, name string) *os.File {
	listener, err := fsutil.ListenUnix(filepath.Join(m.dir, name))
	check(b, err)
	defer listener.Close()
	file, err := listener.File()
	check(b, err)
	b.Cleanup(func() { _ = file.Close() })
	return file
}

func (m bareMachine) state(b *testing.B) *os.File {
	state, err := os.Open(filepath.Join(m.dir, runtime.SnapshotFolder, microvm.StateFile))
	check(b, err)
	incoming, feed, err := os.Pipe()
	check(b, err)
	b.Cleanup(func() { _ = incoming.Close() })
	go func() {
		defer state.Close()
		defer feed.Close()
		_, _ = io.Copy(feed, state) // QEMU refuses a state that is cut short
	}()
	return incoming
}
