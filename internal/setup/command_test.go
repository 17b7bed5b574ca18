package setup

import (
	"context"
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
)

func TestCommandGetsOnlyTheWayToTheNetwork(t *testing.T) {
	needNamespaces(t)
	t.Setenv("no_proxy", "localhost")
	t.Setenv("TZ", "Asia/Tokyo")
	got, err := command{args: []string{"sh", "-c", `echo "$$ $no_proxy $TZ $A"`}, env: []string{"A=a"}}.run(t.Context())
	if err != nil || got != "1 localhost  a\n" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestFailedCommandShowsItsLastLinesWithoutCredentials(t *testing.T) {
	needNamespaces(t)
	const script = `exec >&2; echo first; seq 20; printf 'E: http://me:password@mirror.example/a'; exit 3`
	_, err := command{args: []string{"sh", "-c", script}}.run(t.Context())
	wantError(t, err, errs.Precondition, "exit status 3", "20\nE: http://mirror.example/a")
	if strings.Contains(err.Error(), "first") {
		t.Errorf("got every line: %v", err)
	}
}

func TestCancelledCommandLeavesNoProcess(t *testing.T) {
	needNamespaces(t)
	needRoot(t, "flock", "setsid")
	held := filepath.Join(t.TempDir(), "lock")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, err := command{
		args:   []string{"sh", "-c", `setsid flock "$0" sh -c 'echo held >&2; exec sleep 60 >&- 2>&-' & wait`, held},
		onLine: func(string) { cancel() },
	}.run(ctx)
	if !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
	unlock, err := fsutil.TryLock(held)
	check(t, err)
	unlock()
}
