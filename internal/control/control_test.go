package control

import (
	"errors"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/store"
)

func TestTheLifetimeNeverActsEarlyOrOnASandboxInUse(t *testing.T) {
	now := time.Now()
	offset := func(t *rapid.T, label string) time.Duration {
		return time.Duration(rapid.IntRange(-3, 3).Draw(t, label)) * time.Minute
	}
	rapid.Check(t, func(t *rapid.T) {
		e := &entry{
			state:  rapid.SampledFrom([]store.State{store.Running, store.Paused, store.Suspended, store.Failed}).Draw(t, "state"),
			anyUse: usage{rapid.IntRange(0, 1).Draw(t, "users"), now.Add(-offset(t, "last use").Abs())},
			lifetime: store.Lifetime{Idle: store.Idle{
				IdleTimeout: offset(t, "idle timeout").Abs(),
				IdleAction:  rapid.SampledFrom([]store.Action{store.Suspend, store.Delete}).Draw(t, "idle action"),
			}},
		}
		if rapid.Bool().Draw(t, "has a deadline") {
			e.lifetime.Deadline = now.Add(offset(t, "deadline"))
		}
		var want store.Action
		idle := e.anyUse.users == 0 && e.lifetime.IdleTimeout > 0 && now.Sub(e.anyUse.last) >= e.lifetime.IdleTimeout
		if idle && (e.lifetime.IdleAction == store.Delete || e.state == store.Running || e.state == store.Paused) {
			want = e.lifetime.IdleAction
		}
		if !e.lifetime.Deadline.IsZero() && !now.Before(e.lifetime.Deadline) {
			want = store.Delete
		}
		got, _, at := e.next(now)
		if at.After(now) {
			got = ""
		}
		if got != want {
			t.Fatalf("%+v is due for %q, want %q", e, got, want)
		}
	})
}

func TestAStreamTokenExpiresAndARepeatRenewsIt(t *testing.T) {
	c, ctx := withoutNode(t)
	sandbox := store.Sandbox{ID: sandboxID.new(), ProjectID: store.DefaultProject}
	check(t, c.store.AddSandbox(ctx, sandbox, newOperation(sandbox, store.Create, store.OperationOptions{}), nil))
	for range 2 {
		command, token, err := c.CreateCommand(ctx, "key", sandbox.ID, CommandRequest{Argv: []string{"true"}})
		if err == nil {
			_, err = c.AuthorizeSession(ctx, command.ID, token)
		}
		if err := errors.Join(err, c.store.SetCommandToken(ctx, command.ID, "", hash(token), time.Now().Add(-time.Second))); err != nil {
			t.Fatal(err)
		}
		if _, err := c.AuthorizeSession(ctx, command.ID, token); err == nil || errs.From(err).Detail("reason") != "token_expired" {
			t.Errorf("an expired token gave %v", err)
		}
	}
}

func TestSPACEsLimitsAreFloors(t *testing.T) {
	env, metadata := map[string]string{}, map[string]any{}
	for i := range 7 {
		env[strings.Repeat("E", 128-i)] = strings.Repeat("v", 8192)
		metadata[strings.Repeat("m", 128-i)] = strings.Repeat("v", 1024)
	}
	argv := make([]string, 4096)
	for i := range argv {
		argv[i] = strings.Repeat("a", 64)
	}
	sandbox := SandboxRequest{
		Template: "base", Name: strings.Repeat("n", 256), Env: env, Metadata: metadata,
		VCPU: new(32), MemoryMiB: new(8192), DiskMiB: new(131072),
	}
	command := CommandRequest{Argv: argv, Dir: strings.Repeat("d", 4096), Env: env}
	if err := errors.Join(sandbox.check(), command.check()); err != nil {
		t.Error(err)
	}
	command.Argv[0] += "a"
	if err := command.check(); err == nil || errs.From(err).Detail("field") != "command" {
		t.Errorf("one byte more gave %v", err)
	}
}

// A repeat is known by this text, also across an upgrade.
func TestAPlainCommandKeepsItsFingerprint(t *testing.T) {
	const want = `{"Argv":["true"],"Dir":"","Env":null,"User":"","Timeout":0,"NoNewPrivileges":false,"Stdin":false,"Terminal":null,"Detach":false}`
	if got := inJSON(CommandRequest{Argv: []string{"true"}}); got != want {
		t.Errorf("got %s", got)
	}
}
