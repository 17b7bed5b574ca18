package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/client"
)

func TestStopKeepsFilesAndEndsProcesses(t *testing.T) {
	s := sharedHost(t).plain(t)
	// However it came to rest, what was written last is on the disk.
	for i, actions := range []string{"stop", "pause suspend stop", "pause kill"} {
		sleeping := s.begin(t, fmt.Sprintf("echo %d > note; echo ready; sleep 600", i))
		for action := range strings.FieldsSeq(actions) {
			s.wait(t, http.MethodPost, s.path()+":"+action, "")
		}
		_, err := sleeping.wait()
		equal(t, "why the stream ended", refusal(err).Detail("state"), "stopped")
		contains(t, "its remedy", refusal(err).Detail("wake"), ":start")
		equal(t, "the processes left", machines(s.folder()), 0)
		s.call(t, http.MethodPost, s.path()+":restore", "", "Prefer", "wait").expect(t, http.StatusAccepted, "operation.state", "failed")
		check(t, s.api.Start(bounded(t), s.id))
		equal(t, "after "+actions, s.sh(t, "cat note; ! pgrep sleep"), fmt.Sprint(i))
	}
}

func TestIdleStages(t *testing.T) {
	h := sharedHost(t)
	s := sandbox{h, h.wait(t, http.MethodPost, "/v1/sandboxes", `{"template":"base","auto_lifecycle":{"wake":{"on":["command"]},
		"condition_sets":{"command_idle":{"kind":"inactivity","activity_source":"command"}},
		"stages":[{"condition_set":"command_idle","at":"2s","action":"pause"},{"condition_set":"command_idle","at":"3s","action":"suspend"}]}}`).
		get("sandbox_id")}
	// Listing its processes is use, but not of the kind that these stages look at, or that wakes it.
	eventually(t, "a refusal", func() bool { return h.call(t, http.MethodGet, s.path()+"/processes", "").status == http.StatusConflict })
	s.awaitState(t, apiv1.StateSuspended)
	equal(t, "a command", s.sh(t, "echo awake"), "awake")
	h.call(t, http.MethodPost, s.path()+":set_timeout", `{"timeout":"1m"}`).expect(t, http.StatusPreconditionFailed)
	h.call(t, http.MethodGet, s.path(), "").expect(t, http.StatusOK, "auto_lifecycle.stages.1.at", "3s", "idle_timeout", "<nil>")

	for policy, named := range map[string]string{
		`{"stages":[{"condition_set":"x","at":"1s","action":"pause"}]}`:                                             "no condition set",
		`{"condition_sets":{"guest_activity":{"kind":"guest_activity"}}}`:                                           "guest_activity",
		`{"wake":{"on":["rain"]}}`:                                                                                  "rain",
		`{"condition_sets":{"a":{"kind":"inactivity"}},"stages":[{"condition_set":"a","at":"1s","action":"wake"}]}`: "wake",
		`{"condition_sets":{"a":{"kind":"inactivity"}},"stages":[{"condition_set":"a","action":"stop"}]}`:           "`at`",
	} {
		refused := h.call(t, http.MethodPatch, s.path(), `{"auto_lifecycle":{"mode":"set","policy":`+policy+`}}`).expect(t, http.StatusBadRequest)
		contains(t, policy, refused.get("message"), named)
	}
	h.wait(t, http.MethodPatch, s.path(), `{"auto_lifecycle":{"mode":"set","policy":{"condition_sets":{"a":{"kind":"inactivity"}},
		"stages":[{"condition_set":"a","at":"1s","action":"delete"}]}}}`)
	s.awaitState(t, apiv1.StateDeleted)
}

func TestUpdatingAndFinding(t *testing.T) {
	h := sharedHost(t)
	a := h.create(t, apiv1.CreateSandboxRequest{Name: "old", Metadata: map[string]any{"old": true}})
	b := h.create(t, apiv1.CreateSandboxRequest{Metadata: map[string]any{"job": 7, "team": "a=b&c"}})
	h.wait(t, http.MethodPatch, a.path(), `{"metadata":{"job":7}}`).expect(t, http.StatusAccepted, "operation.kind", "update_sandbox")
	h.call(t, http.MethodGet, a.path(), "").expect(t, http.StatusOK, "name", "old", "metadata", "map[job:7]")
	h.call(t, http.MethodPatch, a.path(), `{"resources":{"vcpu":2}}`).expect(t, http.StatusBadRequest, "details.0.value", "resources")
	check(t, h.api.Pause(bounded(t), a.id))

	find := func(filter client.SandboxFilter) (ids string) {
		for s, err := range h.api.SandboxesWhere(bounded(t), filter) {
			check(t, err)
			ids += s.ID
		}
		return ids
	}
	job := map[string]string{"job": "7"}
	equal(t, "by metadata", find(client.SandboxFilter{Metadata: job}), b.id+a.id)
	equal(t, "by two", find(client.SandboxFilter{Metadata: map[string]string{"job": "7", "team": "a=b&c"}}), b.id)
	equal(t, "by state", find(client.SandboxFilter{Metadata: job, States: []apiv1.SandboxState{apiv1.StatePaused, apiv1.StateFailed}}), a.id)
	equal(t, "in the CLI", hutch(t, h.data, "ls", "-q", "--state", "running", "--metadata", "job=7").stdout, b.id+"\n")
	h.call(t, http.MethodGet, "/v1/sandboxes?metadata=job=7&state=paused&limit=1", "").expect(t, http.StatusOK, "data.0.id", a.id, "next_cursor", "<nil>")
	h.call(t, http.MethodGet, "/v1/sandboxes?state=asleep", "").expect(t, http.StatusBadRequest)

	h.call(t, http.MethodPost, b.path()+":set_timeout", `{"timeout":"1s"}`).expect(t, http.StatusOK, "idle_timeout", "1s")
	b.awaitState(t, apiv1.StateSuspended)
	equal(t, "update", hutch(t, h.data, "update", "--lifetime", "1s", a.id), result{})
	a.awaitState(t, apiv1.StateDeleted)
}

func TestTheDeadlinePassesQueuedOperations(t *testing.T) {
	s := sharedHost(t).create(t, apiv1.CreateSandboxRequest{Lifetime: seconds(4)})
	var last string
	for i := range 200 {
		if queued := s.call(t, http.MethodPost, s.path()+[]string{":suspend", ":wake"}[i%2], "", "Prefer", "wait=0"); queued.status == http.StatusAccepted {
			last = queued.get("operation_id")
		}
	}
	s.awaitState(t, apiv1.StateDeleted)
	if last != "" { // unless the create took all of its lifetime
		s.call(t, http.MethodGet, "/v1/operations/"+last, "").expect(t, http.StatusOK, "terminal_error_code", "not_found")
	}
}

func TestStats(t *testing.T) {
	s := sharedHost(t).plain(t)
	before, err := s.api.Stats(bounded(t), s.id)
	check(t, err)
	s.begin(t, `head -c 20M /dev/zero > big; sync; exec python -uc '
import time
held = b"x" * (100 << 20)
while time.process_time() < .5: pass
print("ready"); time.sleep(600)'`)
	after, err := s.api.Stats(bounded(t), s.id)
	check(t, err)
	if after.MemoryCurrent < before.MemoryCurrent+60<<20 || after.MemoryMax != 1<<30 || after.CPUUsageUsec < before.CPUUsageUsec+400_000 ||
		after.DiskCurrent < before.DiskCurrent+15<<20 || after.PIDsCurrent != before.PIDsCurrent+1 {
		t.Errorf("before: %+v\nafter: %+v", before, after)
	}
	check(t, s.api.Pause(bounded(t), s.id))
	s.call(t, http.MethodGet, s.path()+"/stats", "").expect(t, http.StatusConflict)
}
