package control

import (
	"cmp"
	"slices"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/store"
)

// The causes that only events have. The others are an operation's, or a condition's reason.
const (
	causeRequest        = "request"
	causeCreateFailed   = "create_failed"
	causeSandboxDeleted = "sandbox_deleted"
	causeUnknown        = "unknown"
)

var eventOnReaching = map[store.State]apiv1.WebhookEventType{
	store.Running: apiv1.WebhookSandboxWoken, store.Paused: apiv1.WebhookSandboxPaused, store.Suspended: apiv1.WebhookSandboxSuspended,
	store.Stopped: apiv1.WebhookSandboxStopped, store.Failed: apiv1.WebhookSandboxFailed, store.Deleted: apiv1.WebhookSandboxDeleted,
}

var eventOnSuccess = map[store.Action]apiv1.WebhookEventType{
	store.Create: apiv1.WebhookSandboxCreated, store.Rollback: apiv1.WebhookSandboxRolledBack, store.Checkpoint: apiv1.WebhookSnapshotCreated,
}

// neverRested are the states from which Running is no wake. A record has the last three when an operation is taken up again.
var neverRested = []store.State{store.Creating, store.Pausing, store.Suspending, store.Stopping}

func newEvent(kind apiv1.WebhookEventType, data apiv1.WebhookEventData) apiv1.WebhookEvent {
	return apiv1.WebhookEvent{ID: eventID.new(), Type: kind, Timestamp: store.Now(), Data: data}
}

// eventData is all that a webhook hears of a sandbox's settings.
func eventData(project, sandbox string, s store.Settings) apiv1.WebhookEventData {
	return apiv1.WebhookEventData{ProjectID: project, SandboxID: sandbox, ParentID: s.ParentID, Name: s.Name, Template: s.Template, Metadata: s.Metadata}
}

// eventsOf tells of a sandbox's coming to a condition. op has ended, or is the zero value for a change that none made.
func eventsOf(sandbox store.Sandbox, op store.Operation, now store.Condition) (events []apiv1.WebhookEvent) {
	if sandbox.Carrier {
		return nil
	}
	data := eventData(sandbox.ProjectID, sandbox.ID, sandbox.Settings)
	data.OperationID, data.State, data.Cause = op.ID, apiv1.SandboxState(now.State), cmp.Or(op.Options.Cause, causeRequest)
	if kind, has := eventOnSuccess[op.Action]; has && op.State == store.OperationSucceeded {
		done := data
		if op.Options.After == "" { // a fork's snapshot is nobody's to see
			done.SnapshotID = op.SnapshotID
		}
		events = append(events, newEvent(kind, done))
	}
	switch {
	case now.State == sandbox.State, now.State == store.Running && slices.Contains(neverRested, sandbox.State):
		return events
	case op.Action == store.Create && op.State == store.OperationFailed:
		data.Cause = causeCreateFailed
		failed := data
		failed.State = apiv1.StateFailed
		events = append(events, newEvent(apiv1.WebhookSandboxFailed, failed))
	case op.ID == "":
		data.Cause = cmp.Or(now.Reason, causeUnknown)
	case now.Reason != causeIdle:
		data.Cause = cmp.Or(now.Reason, data.Cause)
	}
	return append(events, newEvent(eventOnReaching[now.State], data))
}

func snapshotDeleted(snapshot store.Snapshot, cause string) apiv1.WebhookEvent {
	data := eventData(snapshot.ProjectID, snapshot.SandboxID, snapshot.Settings)
	data.SnapshotID, data.Cause = snapshot.ID, cause
	return newEvent(apiv1.WebhookSnapshotDeleted, data)
}
