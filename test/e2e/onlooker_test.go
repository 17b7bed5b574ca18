package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
)

// tail shows stderr in brackets.
func (s sandbox) tail(t testing.TB, id string) (text string, output apiv1.CommandOutput) {
	t.Helper()
	output, err := s.api.CommandOutput(bounded(t), s.id, id)
	check(t, err)
	for _, piece := range output.Pieces {
		text += fmt.Sprintf(map[bool]string{false: "%s", true: "[%s]"}[piece.Stderr], piece.Data)
	}
	return text, output
}

func (s sandbox) recent(t testing.TB) []apiv1.RecentCommand {
	t.Helper()
	recent, err := s.api.RecentCommands(bounded(t), s.id)
	check(t, err)
	return recent
}

// TestAnOnlookerDisturbsNoCommand also runs on Firecracker.
func TestAnOnlookerDisturbsNoCommand(t *testing.T) {
	eachRuntime(t, func(t *testing.T, runtimeName string) {
		s := sharedHost(t).on(t, runtimeName)
		followed := s.begin(t, "echo one >&2; until [ -e go ]; do sleep .05; done; head -c 100000 /dev/zero; echo two")
		text, output := s.tail(t, followed.id)
		equal(t, "while it runs", fmt.Sprint(text, output.Skipped, output.Ended), "[one\n]false false")
		s.sh(t, "touch go")
		exit, err := followed.wait()
		check(t, err)
		equal(t, "what its own client got", fmt.Sprint(len(followed.output.String()), exit.OutputTruncated), "100008 false")
		text, output = s.tail(t, followed.id)
		equal(t, "its end", fmt.Sprintf("%d %s %t %t", len(text), strings.Trim(text, "\x00"), output.Skipped, output.Ended), "65536 two\n true true")

		marked := script("printf %s open-sesame; head -c 65530 /dev/zero; printf 'and open-'; sleep .1; echo sesame; exit 3")
		marked.Redact = []string{"open-sesame"}
		s.exec(t, marked)
		recent := s.recent(t)
		equal(t, "the commands", fmt.Sprint(len(recent), " ", *recent[0].ExitCode, " ", recent[2].ProcessID), "3 3 "+followed.id)
		text, _ = s.tail(t, recent[0].ProcessID)
		equal(t, "a marked value", strings.Trim(text, "\x00"), "and ***********\n")
		contains(t, "in the arguments", recent[0].Command[2], "printf %s ***********;")
	})
}

func TestAnOnlookerSeesNoValueAndWakesNothing(t *testing.T) {
	h := sharedHost(t)
	s := h.create(t, apiv1.CreateSandboxRequest{IdleTimeout: apiv1.Duration(time.Hour)})
	cut := script("printf %s $VALUE; head -c 65530 /dev/zero")
	cut.Env, cut.Redact = map[string]string{"VALUE": "open-sesame"}, []string{"open-sesame"}
	s.exec(t, cut)
	id := s.recent(t)[0].ProcessID
	text, _ := s.tail(t, id)
	equal(t, "a value that is cut", strings.Trim(text, "\x00"), "******")
	eventually(t, "the same time to go idle", func() bool {
		before := *s.describe(t).ExpiresAt
		s.recent(t)
		s.tail(t, id)
		return before.Equal(*s.describe(t).ExpiresAt)
	})

	forked := h.made(t, "fork", s.id)[0]
	equal(t, "the source's commands in a copy", len(forked.recent(t)), 0)
	forked.call(t, http.MethodGet, forked.path()+"/commands/"+id+"/output", "").expect(t, http.StatusNotFound)

	check(t, s.api.Suspend(bounded(t), s.id))
	s.call(t, http.MethodGet, s.path()+"/commands", "").expect(t, http.StatusConflict)
	equal(t, "its state", s.describe(t).State, apiv1.StateSuspended)
}

func TestChangesKeepAListUpToDate(t *testing.T) {
	h := buildHost(t).project(t, "changing")
	first, err := h.api.SandboxChanges(bounded(t), "")
	check(t, err)
	equal(t, "the first answer is a reset", first.Reset, true)
	states, cursor := map[string]apiv1.SandboxState{}, first.Cursor
	await := func(want map[string]apiv1.SandboxState) {
		t.Helper()
		for fmt.Sprint(states) != fmt.Sprint(want) {
			changes, err := h.api.SandboxChanges(bounded(t), cursor)
			check(t, err)
			equal(t, "a reset", changes.Reset, false)
			for _, s := range changes.Changed {
				states[s.ID] = s.State
			}
			for _, id := range changes.Deleted {
				delete(states, id)
			}
			cursor = changes.Cursor
		}
	}
	a, b := h.plain(t), h.plain(t)
	await(map[string]apiv1.SandboxState{a.id: apiv1.StateRunning, b.id: apiv1.StateRunning})
	check(t, h.api.Pause(bounded(t), a.id))
	check(t, h.api.Delete(bounded(t), b.id))
	await(map[string]apiv1.SandboxState{a.id: apiv1.StatePaused})

	narrow, err := h.bound(t, apiv1.Bounds{SandboxID: a.id}).api.SandboxChanges(bounded(t), first.Cursor)
	check(t, err)
	equal(t, "what a token for one sandbox learns", fmt.Sprint(len(narrow.Changed), narrow.Deleted), "1 []")
}

// quickBuild needs no sandbox, and returns its ID.
func (h *host) quickBuild(t *testing.T, name string) string {
	t.Helper()
	_, err := h.buildFrom(t, apiv1.BuildRequest{Name: name}, "FROM base\nENV A=b")
	check(t, err)
	return h.call(t, http.MethodGet, "/v1/builds", "").get("data.0.id")
}

func TestABuildLeavesARecordWithItsLog(t *testing.T) {
	h := buildHost(t).project(t, "building")
	built := h.quickBuild(t, "fine:v1")
	_, failure := h.buildFrom(t, apiv1.BuildRequest{Name: "broken", Redact: []string{"open-sesame"}}, "FROM base\nRUN echo open-sesame; exit 4")
	var listed []string
	for build, err := range h.api.Builds(bounded(t)) {
		check(t, err)
		listed = append(listed, fmt.Sprint(build.Name, build.Tags, build.State))
	}
	equal(t, "the builds", fmt.Sprint(listed), "[broken[latest]failed fine[v1]built]")
	page := h.call(t, http.MethodGet, "/v1/builds?limit=1", "")
	h.call(t, http.MethodGet, "/v1/builds?cursor="+page.get("next_cursor"), "").expect(t, http.StatusOK, "data.0.id", built)

	log, err := h.api.BuildLog(bounded(t), page.get("data.0.id"), 0)
	check(t, err)
	equal(t, "its error", log.Build.Error.Message, refusal(failure).Message)
	if !slices.ContainsFunc(log.Lines, func(line apiv1.BuildLogLine) bool { return line.Text == "***********" }) || strings.Contains(fmt.Sprint(log.Lines), "sesame") {
		t.Errorf("its log is %v", log.Lines)
	}
	h.bound(t, apiv1.Bounds{Templates: []string{"broken"}}).call(t, http.MethodGet, "/v1/builds/"+built, "").expect(t, http.StatusNotFound)

	newest := h.call(t, http.MethodGet, "/v1/audit?action=template.build&newest_first=true&limit=1", "")
	newest.expect(t, http.StatusOK, "data.0.outcome", "failed")
	h.call(t, http.MethodGet, "/v1/audit?action=template.build&newest_first=true&cursor="+newest.get("next_cursor"), "").
		expect(t, http.StatusOK, "data.0.outcome", "ok", "next_cursor", "<nil>")
}
