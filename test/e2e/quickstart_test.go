package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/hutch-sandbox/hutch/internal/testhost"
)

const (
	quickStartInstall = "make demo\nsudo install bin/* /usr/local/bin\n"
	quickStartServe   = "sudo hutch serve\n"
	askForStatus      = "echo $?\n"
)

// quickStartShell makes the script's sudo, and stops the server of its second terminal.
const quickStartShell = `exec 2>&1
sudo() { env -u HUTCH_URL -u HUTCH_TOKEN "$@"; }
second_terminal() {
	hutch serve 2>serve.log &
	trap "kill $!; wait" EXIT
	until curl -fso /dev/null http://127.0.0.1:8080/readyz; do kill -0 $! || { cat serve.log; exit 1; }; sleep 0.05; done
}
step_ended() { status=$?; printf '\0%d\0' $status; return $status; }
`

// typed is a command on a page, and the output that is shown for it.
type typed struct{ command, output string }

var (
	fencedBlock = regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```$")
	promptLine  = regexp.MustCompile(`(?m)^\$ ((?:.*\\\n)*.*\n)((?:[^$].*\n)*)`)
	padding     = regexp.MustCompile(` +`)
)

// TestQuickStart types the page's commands into one shell, as they stand. It adapts only these:
//   - The install step is not run. The tests' programs are first on PATH, and HUTCH_DATA names a prepared data folder.
//   - sudo only drops the client's variables, since the test is root already.
//   - The server of the second terminal runs in the background. Its port is free, in the tests' network namespace.
func TestQuickStart(t *testing.T) {
	data := testhost.Data(t)
	steps := readQuickStart(t)
	script := quickStartShell
	for _, step := range steps {
		if step.command == quickStartServe {
			step.command = "second_terminal\n"
		}
		script += step.command + "step_ended\n"
	}
	shell := prepare(t, data, "bash", "-c", script)
	shell.Dir, shell.Env = t.TempDir(), append(shell.Env, "PATH="+filepath.Dir(testhost.Program("hutch"))+":"+os.Getenv("PATH"))
	shell.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	shell.Cancel = func() error { return syscall.Kill(-shell.Process.Pid, syscall.SIGKILL) }

	got := strings.Split(finish(t, shell).stdout, "\x00")
	if len(got) != 2*len(steps)+1 {
		t.Fatalf("the shell did not come to the end: %q", got)
	}
	for i, step := range steps {
		output, status := got[2*i], got[2*i+1]
		pattern := strings.ReplaceAll(regexp.QuoteMeta(padding.ReplaceAllString(step.output, " ")), "…", ".*")
		mayFail := i+1 < len(steps) && steps[i+1].command == askForStatus
		if !regexp.MustCompile("^"+pattern+"$").MatchString(padding.ReplaceAllString(output, " ")) || status != "0" && !mayFail {
			t.Errorf("$ %sended with %s, after\n%sThe page shows\n%s", step.command, status, output, step.output)
		}
	}
	equal(t, "the machines left", machines(string(data)), 0)
}

func readQuickStart(t *testing.T) (steps []typed) {
	page, err := os.ReadFile("../../docs/quickstart.md")
	check(t, err)
	for _, block := range fencedBlock.FindAllStringSubmatch(string(page), -1) {
		if block[2] != quickStartInstall && (block[1] != "console" || promptLine.ReplaceAllString(block[2], "") != "") {
			t.Fatalf("this block would not be run:\n%s", block[0])
		}
		for _, found := range promptLine.FindAllStringSubmatch(block[2], -1) {
			steps = append(steps, typed{found[1], found[2]})
		}
	}
	if len(steps) == 0 {
		t.Fatal("the page has no commands")
	}
	return steps
}
