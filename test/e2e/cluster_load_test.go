package e2e

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/client"
)

const stepsPerSandbox = 10

// load is clients that use sandboxes all the time, and hold the cluster to all that it has acknowledged.
type load struct {
	t       *testing.T
	clients []*loadClient
	pause   time.Duration
	// harmed excuses calls that fail, but nothing that is lost or done twice.
	harmed, ending atomic.Bool
	running        sync.WaitGroup
}

// startLoad spreads its clients over the projects, and each project's over the replicas.
func (c *cluster) startLoad(t *testing.T, clients int, pause time.Duration, projects ...string) *load {
	l := &load{t: t, pause: pause}
	ctx, cancel := context.WithCancel(t.Context())
	t.Cleanup(func() { cancel(); l.running.Wait() })
	var tokens []string
	for i, name := range projects {
		tokens = append(tokens, c.project(t, c.replicas[i%len(c.replicas)], name).token)
	}
	for n := range clients {
		api := c.clientAt(t, c.replicas[n/len(tokens)%len(c.replicas)], func(through http.RoundTripper) http.RoundTripper { return keyKeeper{through} })
		user := &loadClient{load: l, number: n, api: api.As(tokens[n%len(tokens)]), random: rand.New(rand.NewPCG(*chaosSeed, uint64(n)))}
		l.clients = append(l.clients, user)
		l.running.Go(func() {
			for !l.ending.Load() && ctx.Err() == nil && !t.Failed() {
				user.useSandbox(ctx)
			}
		})
	}
	return l
}

// awaitProgress returns once every client has begun a command, and found its sandbox as it should be.
func (l *load) awaitProgress(t *testing.T) {
	t.Helper()
	var before []int64
	for _, user := range l.clients {
		before = append(before, user.commands.Load())
	}
	for i, user := range l.clients {
		eventually(t, fmt.Sprint("client ", i, " to go on"), func() bool { return user.commands.Load() > before[i]+1 || l.t.Failed() })
	}
	if l.t.Failed() {
		t.FailNow()
	}
}

// excusing runs a fault that clients cannot be spared.
func (l *load) excusing(t *testing.T, fault func()) {
	t.Helper()
	l.harmed.Store(true)
	fault()
	l.awaitProgress(t)
	l.harmed.Store(false)
}

func (l *load) end() {
	l.ending.Store(true)
	l.running.Wait()
	var calls, failures int
	for _, user := range l.clients {
		calls, failures = calls+user.calls, failures+user.failures
	}
	l.t.Logf("%d clients made %d calls, of which %d failed with a node or the bucket", len(l.clients), calls, failures)
}

type idempotencyKey struct{}

// keyKeeper gives a call the key in its context, which outlasts the client's own attempts.
type keyKeeper struct{ http.RoundTripper }

func (k keyKeeper) RoundTrip(r *http.Request) (*http.Response, error) {
	if key, given := r.Context().Value(idempotencyKey{}).(string); given && r.Header.Get("Idempotency-Key") != "" {
		r = r.Clone(r.Context())
		r.Header.Set("Idempotency-Key", key)
	}
	return k.RoundTripper.RoundTrip(r)
}

type loadClient struct {
	*load
	number          int
	api             *client.Client
	random          *rand.Rand
	commands        atomic.Int64
	calls, failures int
	ledger
}

// ledger is what the cluster has acknowledged of one sandbox.
type ledger struct {
	id      string
	history []string
	// marks are the lines that its commands have written. Those in doubt may be missing, until the next command shows.
	marks, inDoubt []string
	// saved is how many marks its last suspension or snapshot has, and 0 if there is none.
	saved int
	gone  bool
}

func (u *loadClient) useSandbox(ctx context.Context) {
	u.ledger = ledger{}
	created := u.call(ctx, "create", func(ctx context.Context) error {
		accepted, err := u.api.BeginCreate(ctx, small())
		if err != nil {
			return err
		}
		u.id = accepted.SandboxID
		return u.api.Wait(ctx, accepted)
	})
	for step := 0; created && !u.gone && ctx.Err() == nil && !u.t.Failed(); step++ {
		last := step >= stepsPerSandbox || u.ending.Load()
		if !u.mark(ctx) || !last && !u.change(ctx) {
			u.recover(ctx)
		} else if last {
			break
		}
		time.Sleep(u.pause)
	}
	if u.id != "" {
		u.insist(ctx, "delete", u.remove)
	}
}

// call makes one, through any outage of the replicas or the database, and reports whether it has succeeded.
func (u *loadClient) call(ctx context.Context, name string, call func(context.Context) error) bool {
	u.calls++
	keyed, cancel := context.WithTimeout(context.WithValue(ctx, idempotencyKey{}, fmt.Sprint(u.number, ".", u.calls)), patience)
	defer cancel()
	err := call(keyed)
	for ; outage(err) && keyed.Err() == nil; err = call(keyed) {
		time.Sleep(100 * time.Millisecond)
	}
	if u.history = append(u.history, name); err != nil && ctx.Err() == nil {
		u.history, u.failures = append(u.history, fmt.Sprintf("(%s: %v)", time.Now().Format(time.TimeOnly), err)), u.failures+1
		if !u.harmed.Load() || keyed.Err() != nil {
			u.fail("a call has failed")
		}
	}
	return err == nil
}

// outage is also true of a call that was being relayed to a replica when that died.
func outage(err error) bool {
	return err != nil && (refusal(err).Code == "" || slices.Contains([]string{"database_unavailable", "replica_unreachable"}, refusal(err).Detail("reason")))
}

func (u *loadClient) fail(format string, args ...any) {
	u.t.Errorf("client %d, %s: %s, after %s", u.number, u.id, fmt.Sprintf(format, args...), u.history)
}

func (u *loadClient) insist(ctx context.Context, name string, call func(context.Context) error) {
	for deadline := time.Now().Add(patience); !u.call(ctx, name, call) && ctx.Err() == nil && !u.t.Failed(); time.Sleep(u.pause) {
		if time.Now().After(deadline) {
			u.fail("it has given up")
		}
	}
}

// mark has a command add a line, and show them all. One that is lost or run twice shows there.
func (u *loadClient) mark(ctx context.Context) bool {
	mark := fmt.Sprint("mark", u.calls)
	var output strings.Builder
	u.marks = append(u.marks, mark)
	if !u.call(ctx, mark, func(ctx context.Context) error {
		output.Reset()
		_, err := u.api.Exec(ctx, u.id, script("echo "+mark+" >>/marks; while read line; do echo $line; done </marks"), &output, &output)
		return err
	}) {
		u.inDoubt = append(u.inDoubt, mark)
		return false
	}
	shown := strings.Fields(output.String())
	certain := slices.DeleteFunc(slices.Clone(u.marks), func(m string) bool { return slices.Contains(u.inDoubt, m) && !slices.Contains(shown, m) })
	if !slices.Equal(shown, certain) {
		u.fail("it has the marks %s, not %s, of which %s are in doubt", shown, u.marks, u.inDoubt)
	}
	u.marks, u.inDoubt = certain, nil
	u.commands.Add(1)
	return true
}

func (u *loadClient) change(ctx context.Context) bool {
	saving := func(name string, call func(context.Context) error) bool {
		done := u.call(ctx, name, call)
		if done {
			u.saved = len(u.marks)
		}
		return done
	}
	switch name := fmt.Sprint("name", u.calls); u.random.IntN(10) {
	case 0:
		return saving("suspend", func(ctx context.Context) error { return u.api.Suspend(ctx, u.id) }) && u.call(ctx, "wake", u.wake)
	case 1:
		return saving("snapshot", func(ctx context.Context) error {
			_, err := u.api.CreateSnapshot(ctx, u.id, apiv1.CreateSnapshotRequest{})
			return err
		})
	case 2:
		return u.call(ctx, "pause", func(ctx context.Context) error { return u.api.Pause(ctx, u.id) }) && u.call(ctx, "wake", u.wakeIfWhole)
	case 3, 4:
		return u.call(ctx, "rename", func(ctx context.Context) error {
			return u.api.Update(ctx, u.id, apiv1.UpdateSandboxRequest{Name: &name})
		}) &&
			u.call(ctx, "describe", func(ctx context.Context) error {
				described, err := u.api.Sandbox(ctx, u.id)
				if got := *cmp.Or(described.Name, new("")); err == nil && got != name {
					u.fail("it is named %q, not %q", got, name)
				}
				return err
			})
	}
	return true
}

func (u *loadClient) wake(ctx context.Context) error {
	return u.api.Wake(ctx, u.id, apiv1.WakeRequest{})
}

// wakeIfWhole allows for a node that is lost before the wake's turn comes, which then goes back to what was saved.
func (u *loadClient) wakeIfWhole(ctx context.Context) error {
	err := u.wake(ctx)
	if u.harmed.Load() {
		u.inDoubt = append(u.inDoubt, u.marks[u.saved:]...)
	}
	return err
}

// recover wakes the sandbox. Only a lost node may take marks away, and only those that were never saved.
func (u *loadClient) recover(ctx context.Context) {
	u.insist(ctx, "recover", func(ctx context.Context) error {
		described, err := u.api.Sandbox(ctx, u.id)
		switch {
		case err != nil || described.State == apiv1.StateRunning:
			return err
		case described.State == apiv1.StatePaused:
			return u.wakeIfWhole(ctx)
		case described.State == apiv1.StateFailed && !lostWithNode(described):
			u.fail("it has failed: %+v", described.Conditions)
		case described.State == apiv1.StateFailed && u.saved == 0:
			u.gone = true
			return nil
		case described.State == apiv1.StateFailed:
			u.inDoubt = append(u.inDoubt, u.marks[u.saved:]...)
		}
		return u.wake(ctx)
	})
}

func lostWithNode(s apiv1.Sandbox) bool {
	return s.State == apiv1.StateFailed && slices.ContainsFunc(s.Conditions, func(c apiv1.Condition) bool { return c.Reason == apiv1.ReasonNodeLost })
}

func (u *loadClient) remove(ctx context.Context) error {
	unlessGone := func(err error) error {
		if refusal(err).Code == apiv1.CodeNotFound {
			return nil
		}
		return err
	}
	for snapshot, err := range u.api.SnapshotsOf(ctx, u.id) {
		if err == nil {
			err = u.api.DeleteSnapshot(ctx, snapshot.ID)
		}
		if unlessGone(err) != nil {
			return err
		}
	}
	return unlessGone(u.api.Delete(ctx, u.id))
}
