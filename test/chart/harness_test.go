package chart

import (
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch/internal/testhost/tests3"
)

const (
	chartFolder = "../../packaging/helm/hutch"
	patience    = 5 * time.Minute
)

// valueSets are files of testdata.
var valueSets = []string{"least", "most", "otherwise"}

func TestMain(m *testing.M) { os.Exit(tests3.Main(m)) }

func require(t *testing.T, programs ...string) {
	t.Helper()
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil || testing.Short() {
			t.Skipf("NOT TESTED: the chart. This needs %s, which `scripts/need.sh kubernetes` installs where there is a micromamba", program)
		}
	}
}

// helm has none of the caller's variables, and so knows no cluster but one that it is told of.
func helm(t *testing.T, set string, args ...string) *exec.Cmd {
	command := exec.Command("helm", append(args, chartFolder, "-f", "testdata/least.yaml", "-f", "testdata/"+set+".yaml")...)
	command.Env = []string{"HOME=" + t.TempDir()}
	return command
}

// daemon is a process that ends with its test.
type daemon struct {
	*exec.Cmd
	ended chan struct{}
	err   error // set once it has ended
}

func start(t *testing.T, name string, command *exec.Cmd) *daemon {
	t.Helper()
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	check(t, err)
	defer log.Close()
	command.Stdout, command.Stderr, command.SysProcAttr = log, log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	d, started := &daemon{Cmd: command, ended: make(chan struct{})}, make(chan error)
	go func() {
		defer close(d.ended)
		runtime.LockOSThread() // the signal comes when this thread ends
		started <- command.Start()
		d.err = command.Wait()
	}()
	check(t, <-started)
	t.Cleanup(func() {
		_ = command.Process.Kill() // it may have ended
		<-d.ended
		if text, _ := os.ReadFile(log.Name()); t.Failed() {
			t.Logf("the end of the log of %s:\n%s", name, text[max(0, len(text)-2500):])
		}
	})
	return d
}

// await fails at once if the process ends first.
func (d *daemon) await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.After(patience); !holds(); {
		select {
		case <-time.After(50 * time.Millisecond):
		case <-d.ended:
			t.Fatalf("waiting for %s: the process has ended: %v", what, d.err)
		case <-deadline:
			t.Fatalf("waiting for %s: it took too long", what)
		}
	}
}

func (d *daemon) succeeds(t *testing.T) {
	t.Helper()
	select {
	case <-d.ended:
		check(t, d.err)
	case <-time.After(patience):
		t.Fatalf("%s does not end", d.Path)
	}
}

func write(t *testing.T, path, text string) string {
	t.Helper()
	check(t, os.MkdirAll(filepath.Dir(path), 0o700))
	check(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func contains(t *testing.T, what, text, part string) {
	t.Helper()
	if !strings.Contains(text, part) {
		t.Errorf("%s lacks %q:\n%.2000s", what, part, text)
	}
}
