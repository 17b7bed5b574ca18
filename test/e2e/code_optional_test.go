package e2e

import (
	"bytes"
	"fmt"
	"image/png"
	"maps"
	"net/http"
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
)

// needLanguage checks the refusal of a template that lacks a language, and then skips the test.
func (s sandbox) needLanguage(t *testing.T, language string) {
	t.Helper()
	_, err := s.api.RunCode(bounded(t), s.id, apiv1.RunCodeRequest{Language: language})
	if err == nil {
		return
	}
	equal(t, "the reason", refusal(err).Detail("reason"), apiv1.ReasonUnsupportedLanguage)
	contains(t, "the refusal", err.Error(), "--with r,java")
	s.call(t, http.MethodPost, s.path()+"/contexts", `{"language":"`+language+`"}`).expect(t, http.StatusBadRequest, "details.0.value", "language")
	if !t.Failed() {
		t.Skipf("NOT TESTED: %s, but for its refusal, since the template lacks it: see docs/testing.md", language)
	}
}

func TestCodeInOptionalLanguages(t *testing.T) {
	h := sharedHost(t)
	for _, c := range []struct{ language, set, get, printEnv, printCwd, warn, spin, draw, fail, failure, malformed string }{
		{
			language: "r", set: "x <- 41", get: "x + 1L", printEnv: `cat(Sys.getenv("A"))`, printCwd: "cat(getwd())",
			warn: `message("careful")`, spin: "cat('on\\n')\nrepeat {}", draw: "cat(runif(2))",
			fail: `stop("no good")`, failure: "ERROR", malformed: "if (",
		},
		{
			language: "java", set: "int x = 41;", get: "x + 1", printEnv: `System.getenv("A")`, printCwd: `new File("").getAbsolutePath()`,
			warn: `System.err.println("careful")`, spin: `System.out.println("on"); while (true) {}`, draw: "Math.random()",
			fail: `throw new IllegalStateException("no good");`, failure: "java.lang.IllegalStateException", malformed: "if (",
		},
	} {
		t.Run(c.language, func(t *testing.T) {
			s := h.interpreter(t, apiv1.CreateSandboxRequest{Env: map[string]string{"A": "the sandbox's"}})
			s.needLanguage(t, c.language)
			run := func(code string) apiv1.Execution {
				return s.runCode(t, apiv1.RunCodeRequest{Language: c.language, Code: code})
			}
			equal(t, "what a declaration shows", s.eval(t, c.language, c.set), "")
			failed := errorOf(run(c.fail))
			equal(t, "the error", failed.Name, c.failure)
			contains(t, "its value", failed.Value, "no good")
			contains(t, "its traceback", failed.Traceback, "no good")
			equal(t, "whether half a statement fails", run(c.malformed).Error != nil, true)
			contains(t, "stderr", run(c.warn).Stderr, "careful")

			odd := map[string]string{"A": "a 'b' \"$c\" \\n\n€"}
			equal(t, "a variable of its own", shownBy(s.runCode(t, apiv1.RunCodeRequest{Language: c.language, Code: c.printEnv, Env: odd})), odd["A"])
			late := s.runCode(t, apiv1.RunCodeRequest{Language: c.language, Code: c.spin, Env: odd, Timeout: apiv1.Duration(500 * time.Millisecond)})
			equal(t, "a timeout", fmt.Sprint(late.TimedOut, late.StateLost, " ", errorOf(late).Name), "true false Interrupted")
			equal(t, "the variable afterwards", s.eval(t, c.language, c.printEnv), "the sandbox's")

			wait := s.beginCode(bounded(t), t, c.language, c.spin)
			check(t, s.api.InterruptCodeContext(bounded(t), s.id, c.language))
			interrupted, err := wait()
			check(t, err)
			equal(t, "an interrupt", fmt.Sprint(interrupted.TimedOut, " ", errorOf(interrupted).Name), "false Interrupted")
			contains(t, "the state after all that", s.eval(t, c.language, c.get), "42")

			s.eval(t, c.language, c.draw)
			forks, err := h.api.Fork(bounded(t), s.id, apiv1.ForkRequest{Count: 1})
			check(t, err)
			fork := sandbox{h, forks[0]}
			equal(t, "whether a fork draws the same", fork.eval(t, c.language, c.draw) == s.eval(t, c.language, c.draw), false)
			check(t, h.api.Delete(bounded(t), fork.id))

			check(t, s.api.RestartCodeContext(bounded(t), s.id, c.language))
			equal(t, "whether a restart loses the state", run(c.get).Error != nil, true)
			made, err := s.api.CreateCodeContext(bounded(t), s.id, apiv1.CreateCodeContextRequest{Language: c.language, Cwd: "a b"})
			check(t, err)
			equal(t, "a context's folder", s.eval(t, made.ID, c.printCwd), "/home/user/a b")

			if c.language == apiv1.LanguageR {
				cut := s.runCode(t, apiv1.RunCodeRequest{Language: c.language, Code: "{ cat('so far'); Sys.sleep(600) }", Timeout: apiv1.Duration(5 * time.Second)})
				equal(t, "the output of an expression that is interrupted", cut.Stdout, "so far")
				shown := run("plot(1:3)\ndata.frame(n = 1:2)")
				forms := apiv1.CodeResult{Data: map[string]any{}}
				for _, result := range shown.Results {
					maps.Copy(forms.Data, result.Data)
				}
				contains(t, "a table", forms.Text(apiv1.MediaHTML), "<table")
				_, err := png.Decode(bytes.NewReader(forms.Bytes(apiv1.MediaPNG)))
				check(t, err)
			}
		})
	}
}
