package control

import (
	"fmt"
	"strings"
	"testing"

	"github.com/hutch-sandbox/hutch/internal/store"
)

func TestEventsTellWhatChangedAndWhy(t *testing.T) {
	succeeded := func(action store.Action, cause string) store.Operation {
		return store.Operation{ID: "op", Action: action, State: store.OperationSucceeded, Options: store.OperationOptions{Cause: cause}}
	}
	failed := func(action store.Action) store.Operation {
		return store.Operation{ID: "op", Action: action, State: store.OperationFailed}
	}
	for _, c := range []struct {
		before store.State
		op     store.Operation
		state  store.State
		reason string
		want   string
	}{
		{store.Creating, succeeded(store.Create, ""), store.Running, "", "created running request"},
		{store.Creating, succeeded(store.Create, ""), store.Failed, "guest_panic", "created failed request, failed failed guest_panic"},
		{store.Creating, failed(store.Create), store.Deleted, "", "failed failed create_failed, deleted deleted create_failed"},
		{store.Running, succeeded(store.Suspend, causeIdle), store.Suspended, causeIdle, "suspended suspended idle"},
		{store.Suspended, succeeded(store.Wake, causeUse), store.Running, "", "woken running use"},
		{store.Running, succeeded(store.Delete, causeDeadline), store.Deleted, "", "deleted deleted deadline"},
		{store.Running, store.Operation{}, store.Failed, "out_of_memory", "failed failed out_of_memory"},
		{store.Running, succeeded(store.Update, ""), store.Failed, "out_of_memory", "failed failed out_of_memory"},
		{store.Running, succeeded(store.Rollback, ""), store.Suspended, "", "rolled_back suspended request, suspended suspended request"},
		{store.Paused, succeeded(store.Pause, ""), store.Paused, "", ""},
		{store.Running, failed(store.Checkpoint), store.Running, "", ""},
		// These two were begun by a server that died.
		{store.Restoring, succeeded(store.Wake, ""), store.Running, "", "woken running request"},
		{store.Suspending, failed(store.Suspend), store.Running, "", ""},
	} {
		var told []string
		sandbox, now := store.Sandbox{Condition: store.Condition{State: c.before}}, store.Condition{State: c.state, Reason: c.reason}
		for _, event := range eventsOf(sandbox, c.op, now) {
			told = append(told, fmt.Sprintf("%s %s %s", strings.TrimPrefix(string(event.Type), "sandbox."), event.Data.State, event.Data.Cause))
		}
		if got := strings.Join(told, ", "); got != c.want {
			t.Errorf("%s from %s: got %q, want %q", c.op.Action, c.before, got, c.want)
		}
		if sandbox.Carrier = true; eventsOf(sandbox, c.op, now) != nil {
			t.Error("a carrier has events")
		}
	}
}
