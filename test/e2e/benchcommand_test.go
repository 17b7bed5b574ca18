package e2e

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/hutch-sandbox/hutch/internal/bench"
	"github.com/hutch-sandbox/hutch/internal/testhost"
)

func TestBenchMeasuresAndCleansUp(t *testing.T) {
	h := ownHost(t, testhost.Data(t), "--runtime", "gvisor", "--pool-mib", "0")
	run := func(args string) result {
		return finish(t, h.overHTTP(t, strings.Fields("bench --transfer 1 "+args)...))
	}

	got := run("--json --runs 1 --concurrency 1 --only " + strings.Join(bench.Names()[2:], ","))
	var report bench.Report
	if err := json.Unmarshal([]byte(got.stdout), &report); err != nil || got.code != 0 {
		t.Fatalf("%v: %+v", err, got)
	}
	equal(t, "the runtime", report.Runtime, "gvisor")
	contains(t, "the progress", got.stderr, "first-python, pool miss")
	var names []string
	for _, r := range report.Results {
		if names = append(names, r.Measure); r.Pool == bench.Hit {
			equal(t, "the hits with no pool", r.Samples, 0)
			contains(t, "why there are none", r.Note, "pools are off")
		} else if r.Samples != 1 || r.P50 <= 0 || r.Note != "" || (len(r.Stages) > 0) != (r.Pool != "") {
			t.Errorf("a row: %+v, %+v", r, r.Percentiles)
		}
	}
	equal(t, "the measures", fmt.Sprint(slices.Compact(names)), fmt.Sprint(bench.Names()[2:]))
	h.expectEmpty(t)

	for args, why := range map[string]string{"--only nope": "idle-memory", "--runs 0": "at least 1", "--template nope": "nope"} {
		got := run(args)
		equal(t, args, result{stdout: got.stdout, code: got.code}, result{code: 1})
		contains(t, args, got.stderr, why)
	}

	endless := h.overHTTP(t, "bench", "--only", "fork", "--runs", "1000000")
	progress, err := endless.StderrPipe()
	check(t, err)
	check(t, endless.Start())
	for lines := bufio.NewScanner(progress); lines.Scan() && !strings.Contains(lines.Text(), "1 of 2"); {
		continue
	}
	eventually(t, "a copy", func() bool { return machines(string(h.data)) > 1 })
	check(t, endless.Process.Signal(syscall.SIGINT))
	rest, _ := io.ReadAll(progress)
	equal(t, "the exit after Ctrl-C, with "+string(rest), fmt.Sprint(endless.Wait()), "exit status 130")
	h.expectEmpty(t)
	for snapshot, err := range h.api.Snapshots(bounded(t)) {
		t.Errorf("a snapshot is left: %+v, %v", snapshot, err)
	}
}

func TestBenchShowsHitsAndMissesApart(t *testing.T) {
	h := ownHost(t, testhost.Data(t), "--runtime", "gvisor")
	got := finish(t, h.overHTTP(t, "bench", "--only", "create", "--runs", "1", "--concurrency", "2"))
	equal(t, "the exit code, with "+got.stderr, got.code, 0)
	// A refill on a busy host may be too late for any hit.
	for _, row := range []string{`create +hit +1 `, `create +hit +2 `, `create +miss +1 +1( +[\d.]+){3} +ms`, `create +miss +2 +2 `, `pool miss +2 +\S+ [\d.]+`} {
		if !regexp.MustCompile(`(?m)^` + row).MatchString(got.stdout) {
			t.Errorf("no row is like %q:\n%s", row, got.stdout)
		}
	}
	for s, err := range h.api.Sandboxes(bounded(t)) {
		t.Errorf("a sandbox is left: %+v, %v", s, err)
	}
}
