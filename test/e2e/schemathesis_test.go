package e2e

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/random"

	"github.com/hutch-sandbox/hutch/apiv1"
)

var (
	fuzzExamples = flag.Int("schemathesis.examples", 8, "how many requests to draw for each operation")
	fuzzSeed     = flag.Int("schemathesis.seed", 1, "the seed of those")
	fuzzPhases   = flag.String("schemathesis.phases", "fuzzing", "add coverage for every boundary of every field")
	fuzzOnly     = flag.String("schemathesis.only", "", "a pattern for the IDs of the operations to try")
)

// fuzzingExamples are routeCases, but for those that are not meant to succeed there, and for what is a directory here.
func fuzzingExamples(webhookURL string) map[string]map[string]string {
	cases := maps.Clone(routeCases)
	maps.Copy(cases, map[string]routeCase{
		"setSecret": {body: `{"value":"a value"}`}, "importTemplate": {body: `{"image":"a"}`}, "buildTemplate": {query: "name=built"},
		"listFiles": {body: `{"path":"."}`}, "makeDirectory": {body: `{"path":"made"}`},
		"downloadTree": {query: "path=."}, "uploadTree": {query: "path=tree"},
		"createVolume": {body: `{"name":"new"}`}, "listVolumeFiles": {body: `{"path":"."}`}, "makeVolumeDirectory": {body: `{"path":"made"}`},
		"downloadVolumeTree": {query: "path=."}, "uploadVolumeTree": {query: "path=tree"},
		"createWebhook": {body: fmt.Sprintf(`{"url":%q}`, webhookURL)},
	})
	examples := map[string]map[string]string{}
	for id, c := range cases {
		examples[id] = map[string]string{"query": c.query, "body": c.body}
	}
	return examples
}

func TestSchemathesisFindsNoFault(t *testing.T) {
	receiver := newReceiver(t)
	h := ownHost(t, receiver.data(t), "--default-registry", "127.0.0.1:1")
	project, tally := h.project(t, "fuzzed"), filepath.Join(t.TempDir(), "statuses.json")
	_, err := h.api.SetQuota(bounded(t), "fuzzed", apiv1.Quota{Sandboxes: 4, VCPU: 4, MemoryMiB: 4096, DiskMiB: 80 << 10, Snapshots: 3})
	check(t, err)
	registry, push := loopbackRegistry(t, "")
	image, err := random.Image(1, 1)
	check(t, err)
	push("a", image)
	examples, err := json.Marshal(fuzzingExamples(receiver.URL + "/"))
	check(t, err)
	folder, err := filepath.Abs(sdkFolder + "/api")
	check(t, err)

	run := exec.CommandContext(t.Context(), sdkProgram(t, "schemathesis"), "--config-file", folder+"/schemathesis.toml",
		"run", h.url+"/openapi.json", "--no-color", "--phases", *fuzzPhases, "--include-operation-id-regex", "^.*"+*fuzzOnly,
		"--seed", fmt.Sprint(*fuzzSeed), "--max-examples", fmt.Sprint(*fuzzExamples))
	run.Dir = t.TempDir()
	run.Env = environment("PYTHONPATH="+folder, "PYTHONDONTWRITEBYTECODE=1", "FUZZ_URL="+h.url, "FUZZ_TOKEN="+project.token,
		"FUZZ_ADMIN_TOKEN="+h.token, "FUZZ_EXAMPLES="+string(examples), "FUZZ_REGISTRY="+registry, "FUZZ_STATUSES="+tally,
		"FUZZ_INTERPRETER_RUNTIME="+interpreterRuntime(), "FUZZ_RECEIVER="+receiver.URL)
	if got := finish(t, run); got.code != 0 {
		t.Errorf("schemathesis ended with %d:\n%s%s", got.code, got.stdout, got.stderr)
	}

	var statuses map[string]map[int]int
	text, err := os.ReadFile(tally)
	check(t, err)
	check(t, json.Unmarshal(text, &statuses))
	if *fuzzOnly == "" {
		expectReach(t, h, statuses)
	}
}

// expectReach fails a run that was turned away too early to show much.
func expectReach(t *testing.T, h *host, statuses map[string]map[int]int) {
	var operations, requests, successes int
	var neverSucceeded []string
	for _, item := range h.document(t).Paths.Map() {
		for _, operation := range item.Operations() {
			var admitted, succeeded int
			for status, count := range statuses[operation.OperationID] {
				if requests += count; status < http.StatusMultipleChoices {
					succeeded += count
				}
				if !slices.Contains([]int{http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound}, status) {
					admitted += count
				}
			}
			if operations, successes = operations+1, successes+succeeded; admitted == 0 {
				t.Errorf("%s never got to a live record, but had %v: see test/sdk/api/records.py", operation.OperationID, statuses[operation.OperationID])
			} else if succeeded == 0 {
				neverSucceeded = append(neverSucceeded, operation.OperationID)
			}
		}
	}
	slices.Sort(neverSucceeded)
	t.Logf("%d operations had %d requests, of which %d succeeded; none did for %v", operations, requests, successes, neverSucceeded)
	if len(neverSucceeded) > operations/8 || requests < operations**fuzzExamples*3/4 || successes < requests/10 {
		t.Error("that is too few")
	}
}
