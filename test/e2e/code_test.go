package e2e

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"image/png"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/testhost"
)

func init() {
	for _, id := range []string{"runCode", "createCodeContext", "listCodeContexts", "interruptCodeContext", "restartCodeContext", "deleteCodeContext"} {
		routeCases[id] = routeCase{scope: apiv1.ScopeExec}
	}
	routeCases["runCode"] = routeCase{scope: apiv1.ScopeExec, body: `{"code":"print(1); 2"}`}
}

// interpreterRuntime is gVisor unless another is asked for: an emulated VM takes minutes to boot the template.
func interpreterRuntime() string { return cmp.Or(os.Getenv(testhost.EnvRuntime), "gvisor") }

func withInterpreter(request apiv1.CreateSandboxRequest) apiv1.CreateSandboxRequest {
	request.Template, request.Runtime = apiv1.InterpreterTemplate, interpreterRuntime()
	return request
}

func (h *host) interpreter(t testing.TB, request apiv1.CreateSandboxRequest) sandbox {
	t.Helper()
	request.NoPool = true
	s, _ := h.begun(t, withInterpreter(request))
	return s
}

func (s sandbox) runCode(t testing.TB, request apiv1.RunCodeRequest) apiv1.Execution {
	t.Helper()
	execution, err := s.api.RunCode(bounded(t), s.id, request)
	check(t, err)
	return execution
}

// eval returns what code prints, and then the text of its results.
func (s sandbox) eval(t testing.TB, contextID, code string) string {
	t.Helper()
	execution := s.runCode(t, apiv1.RunCodeRequest{Context: contextID, Code: code})
	if execution.Error != nil {
		t.Fatalf("%s\nfailed: %s%s", code, execution.Stderr, execution.Error.Traceback)
	}
	return shownBy(execution)
}

func shownBy(execution apiv1.Execution) string {
	text := execution.Stdout
	for _, result := range execution.Results {
		text += result.Text(apiv1.MediaText)
	}
	return strings.TrimSpace(text)
}

func errorOf(execution apiv1.Execution) apiv1.CodeError {
	return *cmp.Or(execution.Error, &apiv1.CodeError{})
}

// beginCode returns once the code has printed something. wait gives all of its output.
func (s sandbox) beginCode(ctx context.Context, t testing.TB, contextID, code string) (wait func() (apiv1.Execution, error)) {
	t.Helper()
	var execution apiv1.Execution
	printed, done := &transcript{}, make(chan error, 1)
	go func() {
		var err error
		execution.ExecutionEnd, err = s.api.StreamCode(ctx, s.id, apiv1.RunCodeRequest{Context: contextID, Code: code}, func(event apiv1.CodeEvent) error {
			execution.Error = cmp.Or(event.Error, execution.Error)
			_, err := printed.Write([]byte(event.Text))
			return err
		})
		done <- err
	}()
	eventually(t, "the first output", func() bool { return printed.String() != "" })
	return func() (apiv1.Execution, error) {
		err := <-done
		execution.Stdout = printed.String()
		return execution, err
	}
}

func inJSON(t testing.TB, value any) string {
	t.Helper()
	text, err := json.Marshal(value)
	check(t, err)
	return string(text)
}

func TestCodeKeepsItsStateInEachLanguage(t *testing.T) {
	s := sharedHost(t).interpreter(t, apiv1.CreateSandboxRequest{Env: map[string]string{"A": "the sandbox's"}})
	for _, c := range []struct{ language, set, get, printEnv, spin, fail, failure string }{
		{"python", "x = 41", "x + 1", "import os; print(os.environ['A'])", "print('on')\nwhile True: pass", "nothing", "NameError"},
		{"javascript", "let x = await Promise.resolve(41)", "x + 1", "console.log(process.env.A)", "console.log('on'); for (;;) {}", "nothing", "ReferenceError"},
		{"bash", "x=41", "echo $((x + 1))", `sh -c 'echo "$A"'`, "f() { while :; do :; done; }; echo on; while :; do f; done", "(exit 3)", "ExitStatus"},
	} {
		t.Run(c.language, func(t *testing.T) {
			s.eval(t, c.language, c.set)
			failed := s.runCode(t, apiv1.RunCodeRequest{Language: c.language, Code: c.fail})
			equal(t, "the error", errorOf(failed).Name, c.failure)
			equal(t, "its number", failed.ExecutionCount, 2)

			const odd = "a 'b' \"$c\"\n€"
			equal(t, "a variable of its own", shownBy(s.runCode(t, apiv1.RunCodeRequest{Language: c.language, Code: c.printEnv, Env: map[string]string{"A": odd}})), odd)
			late := s.runCode(t, apiv1.RunCodeRequest{Language: c.language, Code: c.spin, Env: map[string]string{"A": odd}, Timeout: apiv1.Duration(500 * time.Millisecond)})
			equal(t, "a timeout", fmt.Sprint(late.TimedOut, late.StateLost, late.Error != nil), "true false true")
			equal(t, "the variable afterwards", s.eval(t, c.language, c.printEnv), "the sandbox's")

			wait := s.beginCode(bounded(t), t, c.language, c.spin)
			check(t, s.api.InterruptCodeContext(bounded(t), s.id, c.language))
			interrupted, err := wait()
			check(t, err)
			equal(t, "an interrupt", fmt.Sprint(interrupted.TimedOut, interrupted.Error != nil), "false true")

			ctx, hangUp := context.WithCancel(bounded(t))
			wait = s.beginCode(ctx, t, c.language, c.spin)
			hangUp()
			_, err = wait()
			equal(t, "whether the client left", errors.Is(err, context.Canceled), true)
			equal(t, "the state after all that", s.eval(t, c.language, c.get), "42")
		})
	}
	equal(t, "TypeScript with an import", s.eval(t, "typescript", "import { join } from 'path'\nconst n: number = 3\njoin('a', `${n}`)"), "'a/3'")
	equal(t, "a name that is declared again", s.eval(t, "javascript", "let x = require('os').EOL.length; x"), "1")
	equal(t, "a value that is too deep for JSON", s.eval(t, "javascript", "Array(2000).fill().reduce((inner) => [inner], [])"), "[\n  [\n    [ [ [ [Array] ] ] ]\n  ]\n]")
	s.eval(t, "python", "import io, sys; sys.stdout.close()")
	for range 2 {
		equal(t, "output that was closed or wrapped", s.eval(t, "python", "sys.stdout = io.TextIOWrapper(sys.stdout.buffer); print(1)"), "1")
	}
	ended := s.runCode(t, apiv1.RunCodeRequest{Language: "bash", Code: "echo bye; exit 3"})
	equal(t, "a kernel's exit", fmt.Sprint(ended.Stdout, ended.StateLost, " ", errorOf(ended).Value), "bye\ntrue the kernel exited with status 3")
	equal(t, "the state after it", s.eval(t, "bash", "echo ${x-gone}"), "gone")
}

func TestCodeGivesRichResults(t *testing.T) {
	s := sharedHost(t).interpreter(t, apiv1.CreateSandboxRequest{Redact: []string{"hunter22"}})
	equal(t, "what is loaded", s.eval(t, "python", "import sys; [m in sys.modules for m in ('pandas', 'numpy', 'matplotlib.pyplot')], In[1][:6]"),
		"([True, True, True], 'import')")

	shown := s.runCode(t, apiv1.RunCodeRequest{Code: `
import os, pandas, matplotlib.pyplot as plt
print("a"); os.system("echo b; echo c >&2"); print("d", end="")
plt.barh(["x", "y"], [1, 2], label="n"); plt.xlabel("Time (s)"); plt.show()
pandas.DataFrame({"n": [1.5, None], "when": pandas.to_datetime(["2020-01-02", None])})`})
	if len(shown.Results) != 2 {
		t.Fatalf("got %+v", shown)
	}
	plot, table := shown.Results[0], shown.Results[1]
	equal(t, "the output", shown.Stdout+"|"+shown.Stderr, "a\nb\nd|c\n")
	_, err := png.Decode(bytes.NewReader(plot.Bytes(apiv1.MediaPNG)))
	check(t, err)
	equal(t, "the chart", inJSON(t, plot.Data[apiv1.MediaChart]), `{"elements":[{"group":"n","label":"x","value":1},{"group":"n","label":"y","value":2}],`+
		`"title":null,"type":"bar","x_label":"Time (s)","x_unit":"s","y_label":null,"y_unit":null}`)
	equal(t, "the table", inJSON(t, table.Data[apiv1.MediaTable]), `{"n":[1.5,null],"when":["2020-01-02T00:00:00",null]}`)
	contains(t, "its HTML", table.Text(apiv1.MediaHTML), "<table")
	equal(t, "which is the main one", fmt.Sprint(plot.Main, table.Main), "false true")

	s.sh(t, "sudo ln -s /bin/true /usr/bin/xdg-open")
	picture := s.runCode(t, apiv1.RunCodeRequest{Code: "from PIL import Image; Image.new('RGB', (2, 2)).show()"})
	equal(t, "the pictures shown, with a desktop viewer installed", len(picture.Results), 1)

	failed := errorOf(s.runCode(t, apiv1.RunCodeRequest{Code: "def inner(): 1 / 0\ninner()"}))
	contains(t, "the traceback", failed.Traceback, "----> 1 def inner(): 1 / 0")
	equal(t, "whether that has colours", strings.Contains(failed.Traceback, "\x1b"), false)

	equal(t, "text that is split within a character", s.eval(t, "bash", `printf '\342\202'; sleep .1; printf '\254'`), "€")
	flood := s.runCode(t, apiv1.RunCodeRequest{Code: "for _ in range(17): print('x' * 2**20)\n1 / 0"})
	equal(t, "a flood", fmt.Sprint(flood.OutputTruncated, len(flood.Stdout)>>20, " ", errorOf(flood).Name), "true 15 ZeroDivisionError")

	masked := s.runCode(t, apiv1.RunCodeRequest{Redact: []string{"swordfish"}, Code: `import time
print("hunt", end="", flush=True); time.sleep(.1); print("er22"); display({"k": "swordfish"}); raise ValueError("hunter22")`})
	equal(t, "masked output", shownBy(masked)+errorOf(masked).Value, "********\n{'k': '*********'}********")
	records := s.cli(t, "audit", "--sandbox", s.id, "--json")
	contains(t, "the audit record", records, "def inner()")
	contains(t, "the audit record", records, "code.end")
	if all := inJSON(t, masked) + records; strings.Contains(all, "hunter22") || strings.Contains(all, "swordfish") {
		t.Errorf("a marked value is in %s", all)
	}

	images := t.TempDir()
	equal(t, "the CLI's output", s.cli(t, "code", s.id, "--images", images, "print('hi'); plt.plot([1]); plt.show()")[:2], "hi")
	saved, _ := filepath.Glob(images + "/*.png")
	equal(t, "the images that it saved", len(saved), 1)
}

func TestCodeContexts(t *testing.T) {
	h := sharedHost(t)
	s, ctx := h.interpreter(t, apiv1.CreateSandboxRequest{}), bounded(t)
	s.sh(t, "mkdir 'a b'; echo 'raise SystemExit' >'a b/random.py'; echo 'n = 7' >'a b/mine.py'")
	made, err := s.api.CreateCodeContext(ctx, s.id, apiv1.CreateCodeContextRequest{Cwd: "a b"})
	check(t, err)
	equal(t, "the context", made, apiv1.CodeContext{ID: made.ID, Language: "python", Cwd: "/home/user/a b"})
	s.eval(t, "python", "x = 1")
	equal(t, "what it sees", s.eval(t, made.ID, "import mine, os; y = 1; mine.n, os.getcwd(), 'x' in dir()"), "(7, '/home/user/a b', False)")
	first := s.call(t, http.MethodGet, s.path()+"/contexts?limit=4", "")
	first.expect(t, http.StatusOK, "data.0.id", "python", "data.3.id", "bash")
	s.call(t, http.MethodGet, s.path()+"/contexts?cursor="+first.get("next_cursor"), "").expect(t, http.StatusOK, "data.0.id", made.ID)

	wait := s.beginCode(ctx, t, made.ID, "print('on'); import time; time.sleep(600)")
	queued := s.runCode(t, apiv1.RunCodeRequest{Context: made.ID, Code: "1", Timeout: apiv1.Duration(50 * time.Millisecond)})
	equal(t, "code that waits too long for its turn", fmt.Sprint(queued.TimedOut, queued.ExecutionCount), "true 0")
	equal(t, "another context meanwhile", s.eval(t, "python", "x"), "1")
	check(t, s.api.RestartCodeContext(ctx, s.id, made.ID))
	cut, err := wait()
	check(t, err)
	equal(t, "code under a restart", fmt.Sprint(cut.StateLost, " ", errorOf(cut).Value), "true the context was restarted")
	equal(t, "the state after it", s.eval(t, made.ID, "'y' in dir()"), "False")
	kernel := s.eval(t, made.ID, "import os; os.getpid()")
	s.sh(t, fmt.Sprintf("rm -r 'a b'; kill -9 %s; while [ -e /proc/%[1]s ]; do sleep .05; done", kernel))
	// If the interpreter has yet to notice, the first fails with the kernel.
	next, later := s.runCode(t, apiv1.RunCodeRequest{Context: made.ID, Code: "1"}), s.runCode(t, apiv1.RunCodeRequest{Context: made.ID, Code: "1"})
	equal(t, "after an ending between executions", fmt.Sprint(next.StateLost, later.StateLost, later.Error), "true false <nil>")
	check(t, s.api.DeleteCodeContext(ctx, s.id, made.ID))

	for body, field := range map[string]string{
		`{"code":"1","language":"cobol"}`: "language", `{"code":"1","language":"bash","context":"python"}`: "language",
		`{"code":"1","context":"../x"}`: "context", `{"code":"1","env":{"a b":""}}`: "env",
	} {
		s.call(t, http.MethodPost, s.path()+"/code", body).expect(t, http.StatusBadRequest, "details.0.value", field)
	}
	s.call(t, http.MethodPost, s.path()+"/code", `{"code":"1","context":"`+made.ID+`"}`).expect(t, http.StatusNotFound)
	s.call(t, http.MethodPost, s.path()+"/contexts", `{"cwd":"/root"}`).expect(t, http.StatusBadRequest, "details.0.value", "cwd")
	_, err = h.api.RunCode(ctx, h.on(t, "gvisor").id, apiv1.RunCodeRequest{Code: "1"})
	equal(t, "a template without one", refusal(err).Detail("reason"), apiv1.ReasonNoInterpreter)

	stubborn := s.runCode(t, apiv1.RunCodeRequest{Language: "bash", Code: "trap '' INT; sleep 600", Timeout: apiv1.Duration(time.Second)})
	equal(t, "code that ignores interrupts", fmt.Sprint(stubborn.TimedOut, stubborn.StateLost), "true true")
}

func TestCodeOutlastsPausesAndTheInterpreterItsDeath(t *testing.T) {
	s, ctx := sharedHost(t).interpreter(t, apiv1.CreateSandboxRequest{}), bounded(t)
	wait := s.beginCode(ctx, t, "bash", "echo 1; until [ -e go ]; do sleep .05; done; echo 2")
	s.snapshot(t, "")
	check(t, s.api.Pause(ctx, s.id))
	_, err := s.api.RunCode(ctx, s.id, apiv1.RunCodeRequest{Code: "1"})
	equal(t, "new code in a paused sandbox", refusal(err).Detail("reason"), apiv1.ReasonSandboxNotRunning)
	check(t, s.api.Wake(ctx, s.id, apiv1.WakeRequest{}))
	s.sh(t, "touch go")
	execution, err := wait()
	check(t, err)
	equal(t, "the output", fmt.Sprint(execution.Stdout, execution.Error), "1\n2\n<nil>")

	const ticks = `awk '{n += $14 + $15} END {print n}' $(pgrep -f hutch.interpreter | sed 's|.*|/proc/&/stat|') 2>/dev/null`
	equal(t, "whether it is busy when idle", s.sh(t, "a=$("+ticks+"); sleep 1; echo $(($("+ticks+") - a > 5))"), "0")

	_, err = s.api.RunCode(ctx, s.id, apiv1.RunCodeRequest{Language: "bash", Code: "kill -9 $PPID; sleep 600"})
	equal(t, "the interpreter's death", refusal(err).Detail("reason"), "interpreter_ended")
	wait = s.beginCode(ctx, t, "bash", "echo again; sleep 600")
	equal(t, "the kernels that are left", s.sh(t, "pgrep -fc 'hutch_interprete[r].ipython' || true"), "0")
	check(t, s.api.Delete(ctx, s.id))
	_, err = wait()
	equal(t, "code in a sandbox that is deleted", refusal(err).Code, apiv1.CodeNotFound)
}

func TestCodeGetsNoPrivilegesThatItsSandboxLacks(t *testing.T) {
	h := sharedHost(t)
	const asRoot = "sudo -n id -u 2>/dev/null || echo refused"
	equal(t, "sudo", h.interpreter(t, apiv1.CreateSandboxRequest{}).eval(t, "bash", asRoot), "0")
	confined := h.interpreter(t, apiv1.CreateSandboxRequest{NoNewPrivileges: true})
	equal(t, "the template's interpreters", confined.sh(t, "pgrep -fc 'hutch-interprete[r]' || true"), "0")
	equal(t, "sudo with no_new_privileges", confined.eval(t, "bash", asRoot), "refused")
}

func TestCodeHasSecretsAndDenialsAsCommandsDo(t *testing.T) {
	n := connect(t)
	h := n.host(t, "")
	h.setSecret(t, "KEY", apiKey)
	s := n.guest(t, h, interpreterRuntime(), "--no-pool --template code-interpreter --secret KEY@api.test")
	equal(t, "a call from Python", s.eval(t, "python", `import os, requests
requests.get("https://api.test/python", headers={"Authorization": "Bearer " + os.environ["KEY"]}).status_code, "SSL_CERT_FILE" in os.environ`), "(200, True)")
	equal(t, "one from Node", s.eval(t, "javascript", `await new Promise((resolve, reject) => require("https")
		.get("https://api.test/node", {headers: {Authorization: "Bearer " + process.env.KEY}}, r => resolve(r.statusCode)).on("error", reject))`), "200")
	equal(t, "requests with the secret", n.sent("api.test", "/python", "Bearer "+apiKey)+n.sent("api.test", "/node", "Bearer "+apiKey), 2)
	denied := s.runCode(t, apiv1.RunCodeRequest{Code: `requests.get("http://other.test/")`})
	contains(t, "the denials", inJSON(t, denied.EgressDenied), "other.test")
}

func TestCodeDrawsOtherNumbersInEachSandbox(t *testing.T) {
	h, seen := sharedHost(t), map[string]bool{}
	draws := map[string]string{
		"python": "import random, numpy, ssl, uuid; print(random.random(), numpy.random.rand(), uuid.uuid4(), ssl.RAND_bytes(8).hex())",
	}
	draw := func(s sandbox) {
		for language, code := range draws {
			for value := range strings.FieldsSeq(s.eval(t, language, code)) {
				equal(t, "whether two sandboxes drew "+value, seen[value], false)
				seen[value] = true
			}
		}
		check(t, h.api.Delete(bounded(t), s.id))
	}
	for range 6 {
		draw(h.interpreter(t, apiv1.CreateSandboxRequest{}))
	}
	for range 2 {
		draw(h.pooled(t, withInterpreter(apiv1.CreateSandboxRequest{})))
	}

	source := h.interpreter(t, apiv1.CreateSandboxRequest{})
	draws["javascript"], draws["bash"] = "console.log(Math.random())", "echo $RANDOM-$RANDOM-$RANDOM"
	for language, code := range draws {
		source.eval(t, language, code)
	}
	source.eval(t, "python", "random.seed(1); numpy.random.seed(1)")
	forks, err := h.api.Fork(bounded(t), source.id, apiv1.ForkRequest{Count: 8})
	check(t, err)
	for _, id := range forks {
		draw(sandbox{h, id})
	}
	snapshot := source.snapshot(t, "")
	for range 2 {
		created, err := h.api.Create(bounded(t), apiv1.CreateSandboxRequest{Snapshot: snapshot.ID})
		check(t, err)
		draw(sandbox{h, created.ID})
	}
	equal(t, "the numbers that were drawn", len(seen), 8*4+10*6)
	equal(t, "the user's seed", source.eval(t, "python", "random.random() == random.Random(1).random(), numpy.random.rand() == numpy.random.RandomState(1).rand()"),
		"(True, True)")
	check(t, h.api.DeleteSnapshot(bounded(t), snapshot.ID))
}

func TestCodeThroughTheClientsOfE2B(t *testing.T) {
	h := ownHost(t, testhost.Data(t), "--runtime", interpreterRuntime())
	t.Run("Python", func(t *testing.T) { h.pytest(t, "test_interpreter.py") })
	t.Run("JavaScript", func(t *testing.T) { h.nodeTest(t, "interpreter.test.mjs") })
}
