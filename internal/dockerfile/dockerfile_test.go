package dockerfile

import (
	"encoding/binary"
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/image"
)

// evaluate applies every step that a build would, on bases that have those settings.
func evaluate(text string, args map[string]string, base image.Config) (last State, actions []Action, err error) {
	plan, err := NewPlan([]byte(text), args, "")
	if err != nil {
		return last, nil, err
	}
	states := map[*Stage]State{nil: {Config: base}}
	for _, stage := range plan.Stages {
		state, triggers, err := plan.Begin(stage, states[stage.Base.Stage])
		if err != nil {
			return last, nil, err
		}
		for _, step := range append(triggers, stage.Steps...) {
			if action, err := state.Apply(step); err != nil {
				return last, nil, step.Blame(err)
			} else if action != nil {
				actions = append(actions, action)
			}
		}
		states[stage], last = *state, *state
	}
	return last, actions, nil
}

func same(t *testing.T, what string, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s:\n got %#v\nwant %#v", what, got, want)
	}
}

const sample = `# syntax=docker/dockerfile:1
ARG VERSION=1
FROM local:$VERSION
ARG VERSION
ENV A=1 B="two words" PATH=/opt:$PATH
ENV A=2 OLD=$A
LABEL version=${VERSION:-none}
MAINTAINER Someone
WORKDIR /srv
WORKDIR app
USER app:staff
EXPOSE 80 53/UDP 7-8
VOLUME /data
STOPSIGNAL SIGINT
HEALTHCHECK --interval=1s CMD test -e /ready
COPY --chown=1:2 --chmod=640 a b ./
RUN echo one two
SHELL ["bash", "-ec"]
RUN cat <<ONE >f
$A
ONE
COPY <<TEXT <<'RAW' /etc/
"$B"
TEXT
$B
RAW
CMD ["serve"]
ENTRYPOINT run it
ONBUILD RUN later
`

func TestEveryInstruction(t *testing.T) {
	state, actions, err := evaluate(sample, map[string]string{"VERSION": "7", "http_proxy": "p", "OTHER": "x"}, image.Config{})
	if err != nil {
		t.Fatal(err)
	}
	env := variables{"A": "2", "B": "two words", "OLD": "1", "PATH": "/opt:" + DefaultPath}
	same(t, "the settings", state.Config, image.Config{
		User: "app:staff", WorkDir: "/srv/app", Env: env, Labels: map[string]string{"version": "7", authorLabel: "Someone"},
		ExposedPorts: []string{"53/udp", "7/tcp", "8/tcp", "80/tcp"}, Volumes: []string{"/data"}, StopSignal: "SIGINT",
		Shell: []string{"bash", "-ec"}, Cmd: []string{"serve"}, Entrypoint: []string{"bash", "-ec", "run it"}, OnBuild: []string{"RUN later"},
	})
	same(t, "the health check", state.HealthCheck, []string{"/bin/sh", "-c", "test -e /ready"})
	run := func(argv ...string) Run {
		return Run{
			Argv: argv, Env: merged(env, variables{"VERSION": "7"}), User: "app:staff", Dir: "/srv/app",
			Proxies: map[string]string{"http_proxy": "p"},
		}
	}
	same(t, "the actions", actions, []Action{
		MakeDir{Path: "/srv"}, MakeDir{Path: "/srv/app"},
		Copy{Sources: []string{"a", "b"}, Dest: "/srv/app/", Owner: "1:2", Mode: new(int64(0o640))},
		run("/bin/sh", "-c", "echo one two"), run("bash", "-ec", "cat <<ONE >f\n$A\nONE"),
		Copy{Heredocs: []Heredoc{{"TEXT", "\"two words\"\n"}, {"RAW", "$B\n"}}, Dest: "/etc/"},
	})
}

func inUTF16(text string) string {
	data, _ := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune("\ufeff"+text)))
	return string(data)
}

func TestUntidyFilesMeanTheSame(t *testing.T) {
	wantState, wantActions, _ := evaluate(sample, nil, image.Config{})
	crlf := strings.ReplaceAll(sample, "\n", "\r\n")
	continued := strings.NewReplacer("echo one ", "echo one \\  \n# a comment\n\n", "ENV A=1 ", "ENV A=1 \\\n\t").Replace(sample)
	for name, text := range map[string]string{
		"CRLF": crlf, "CR": strings.ReplaceAll(sample, "\n", "\r"), "BOM": "\ufeff" + crlf, "UTF-16": inUTF16(crlf),
		"lower case": strings.NewReplacer("FROM", "from", "\nRUN", "\nrun", "COPY", "Copy", "ENV", "  env", "CMD", "cmd").Replace(sample),
		"continued":  continued, "continued with CRLF": strings.ReplaceAll(continued, "\n", "\r\n"),
		"another escape": "# escape=`\n" + strings.ReplaceAll(continued, "\\", "`"), "no last newline": strings.TrimSpace(sample),
	} {
		state, actions, err := evaluate(text, nil, image.Config{})
		same(t, name, []any{err, state.Config, actions}, []any{nil, wantState.Config, wantActions})
	}
}

func TestOnlyNeededStagesArePlanned(t *testing.T) {
	const text = "FROM a AS one\nFROM b AS unused\nRUN --mount=type=ssh x\nFROM One AS two\nFROM c AS three\nCOPY --from=2 x x\nARG USED"
	for target, want := range map[string][]int{"": {1, 4, 5}, "TWO": {1, 4}, "one": {1}} {
		plan, err := NewPlan([]byte(text), map[string]string{"USED": "", "SPARE": "", "HTTP_PROXY": ""}, target)
		if err != nil {
			t.Fatal(err)
		}
		var lines []int
		for _, stage := range plan.Stages {
			lines = append(lines, stage.From.Line)
		}
		same(t, "the stages of "+target, lines, want)
		same(t, "unused arguments", plan.UnusedArgs, []string{"SPARE"})
	}
	_, err := NewPlan([]byte(text), nil, "four")
	same(t, "an unknown target", fmt.Sprint(err), `target: the Dockerfile has no stage "four"; its named stages are [one, unused, two, three]`)
}

func TestScopes(t *testing.T) {
	base := image.Config{Env: map[string]string{"E": "env"}, Cmd: []string{"old"}, OnBuild: []string{"ENV TRIGGERED=$E"}}
	state, _, err := evaluate(`ARG G=global H=hidden
FROM --platform=$BUILDPLATFORM x AS first
ARG G E=arg TARGETARCH
FROM first
ARG UNSET
LABEL l=$G,$H,$E,${UNSET-unset},$TARGETARCH,$TRIGGERED
ENTRYPOINT ["new"]`, nil, base)
	same(t, "the label", []any{err, state.Config.Labels["l"]}, []any{nil, "global,,env,unset," + runtime.GOARCH + ",env"})
	same(t, "what is not inherited", append(state.Config.Cmd, state.Config.OnBuild...), []string(nil))
	same(t, "the base's variables", base.Env, map[string]string{"E": "env"})
}

func TestTheLatestOfAnArgAndAnEnvCounts(t *testing.T) {
	base := image.Config{Env: map[string]string{"A": "base", "B": "base", "C": "base", "D": "base"}}
	state, _, err := evaluate("FROM x\nARG A=arg B C D=arg\nENV D=env\nLABEL l=$A,$B,$C,$D", map[string]string{"B": "given"}, base)
	same(t, "the label", []any{err, state.Config.Labels["l"]}, []any{nil, "arg,given,base,env"})
	same(t, "what is stored", state.Config.Env["A"]+state.Config.Env["B"], "basebase")
}

func TestRefusalsNameTheirCause(t *testing.T) {
	for text, want := range map[string]string{
		"":                                "no instructions",
		"ARG A":                           "no FROM",
		"RUN x":                           "line 1, RUN x: only ARG",
		"FROM $NONE":                      "name is empty",
		"# syntax=other/frontend\nFROM x": "syntax=other/frontend",
		"FROM --platform=linux/s390x x":   "--platform=linux/s390x",
		"FROM x AS a\nFROM x AS A":        "line 2, FROM x AS A: an earlier stage",
		"FROM x\nRNU y":                   "line 2, RNU y: unknown instruction",
		"FROM x\nRUN":                     "needs a command",
		"FROM x\n\nRUN <<END\ny\nEND ":    "line 3: unterminated heredoc: end it with",
		"FROM x\nRUN echo \xe9":           "not UTF-8",
		"FROM x\x00":                      "not text",
		"FROM x\nRUN --mount=type=cache,target=/c y":                      "RUN --mount is not",
		"FROM x\nRUN --network=host y":                                    "RUN --network=host is not",
		"FROM x\nrun --security=insecure y":                               "RUN --security is not",
		"FROM x\nRUN --device=gpu y":                                      "RUN --device is not",
		"FROM x\nCOPY --parents a b":                                      "COPY --parents is not",
		"FROM x\nCOPY --chmod=u+x a b":                                    "--chmod=u+x is not",
		"FROM x\nADD --checksum=sha256:0 a b":                             "ADD --checksum is not",
		"FROM x\nADD --keep-git-dir a b":                                  "ADD --keep-git-dir is not",
		"FROM x\nADD https://example.test/a /":                            "ADD of a URL",
		"FROM x\nARG U=http://example.test\nADD $U /":                     "line 3, ADD $U /: ADD of a URL",
		"FROM x\nADD git@example.test:a/b.git /":                          "ADD of a git repository",
		"FROM x\nADD https://example.test/b.git#v1 /":                     "ADD of a git repository",
		"FROM x AS a\nCOPY --from=a b c":                                  "must come before",
		"FROM x\nCOPY --from=9 b c":                                       "no stage 9",
		"FROM x\nCOPY --from=$A b c":                                      "takes no variable",
		"FROM x\nCOPY $NONE c":                                            "a source is empty",
		"FROM x\nEXPOSE 70000":                                            `"70000" is not a port`,
		"FROM x\nSTOPSIGNAL SIGNOPE":                                      "not a signal",
		"FROM x\nENV A=${B:?needed}":                                      "B: needed",
		"FROM x" + strings.Repeat("\nENV A=a$A$A", 40):                    "over the limit of 128 KiB",
		"FROM x" + strings.Repeat("\nUSER a", 1000):                       "over 1000 instructions",
		"FROM x\nENV A=${PATH//?/${PATH//?/${PATH//?/${PATH//?/$PATH}}}}": "could expand past",
	} {
		if _, _, err := evaluate(text, nil, image.Config{}); !strings.Contains(fmt.Sprint(err), want) || errs.From(err).Class == errs.Internal {
			t.Errorf("%.80q: got %v, want %q", text, err, want)
		}
	}
}

func TestIgnore(t *testing.T) {
	const patterns = "secret\n# note\n/build/\n!build/keep/*.txt\n**/*.log  \n"
	for _, text := range []string{patterns, "\ufeff" + strings.ReplaceAll(patterns, "\n", "\r\n"), inUTF16(patterns)} {
		filter, err := ParseIgnore([]byte(text))
		if err != nil {
			t.Fatal(err)
		}
		for name, want := range map[string]bool{"secret": true, "a/secret": false, "build/x": true, "build/keep/a.txt": false, "a/b.log": true} {
			same(t, name, filter.Excludes(name), want)
		}
		same(t, "exceptions", []bool{filter.MayInclude("build"), filter.MayInclude("build/other")}, []bool{true, false})
	}
	for _, malformed := range []string{"[a", "!", "![z-a]"} {
		if _, err := ParseIgnore([]byte(malformed)); !errors.Is(err, errs.Invalid) {
			t.Errorf("%q: got %v", malformed, err)
		}
	}
}

func FuzzDockerfile(f *testing.F) {
	f.Add(sample)
	f.Add("FROM a AS b\nONBUILD COPY <<A /\nx\nA\nFROM b\nENV A=${B//a/b}\nHEALTHCHECK NONE")
	f.Fuzz(func(t *testing.T, text string) {
		_, ignoreErr := ParseIgnore([]byte(text))
		state, _, err := evaluate(text, nil, image.Config{})
		for _, err := range []error{err, ignoreErr} {
			if err != nil && errs.From(err).Class == errs.Internal {
				t.Errorf("an unclassified error: %v", err)
			}
		}
		if err := state.Config.Validate(); err != nil {
			t.Error(err)
		}
	})
}
