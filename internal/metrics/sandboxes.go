package metrics

import (
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/egress"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/store"
)

// The outcomes of an operation. One is rejected if its request, and not the host, was at fault.
const (
	succeeded = "succeeded"
	rejected  = "rejected"
	failed    = "failed"
)

var actions = []store.Action{
	store.Create, store.Pause, store.Suspend, store.Wake, store.Start, store.Resume, store.Restore, store.Stop, store.Kill, store.Update,
	store.Delete, store.Checkpoint, store.Fork, store.Rollback, store.Move,
}

func (m *Metrics) addSandboxes() {
	m.operations = m.counter("operations_total", "Changes to sandboxes that have ended.", "action", "outcome")
	for _, action := range actions {
		for _, outcome := range []string{succeeded, rejected, failed} {
			m.operations.WithLabelValues(string(action), outcome)
		}
	}
	m.operationSeconds = m.histogram("operation_seconds", "The time of those that succeeded.", "action")
	m.createSeconds = m.histogram("create_seconds", "The time from the request until the sandbox ran.", "runtime", "source")
	m.stageSeconds = m.histogram("create_stage_seconds", "The parts of that time.", "stage")
	m.poolClaims = newTally(m, "pool_claims_total", "Creates that could have taken a spare from a warm pool.", "result", "hit", "miss")
	m.endings = newTally(m, "sandbox_endings_total", "Sandboxes whose machines ended by themselves.", "cause",
		runtime.CausePanic, runtime.CausePowerOff, runtime.CauseCrash, runtime.CauseOutOfMemory, runtime.CauseFilesLost, "machine_lost",
		apiv1.ReasonNodeLost, other)
	m.commands = newTally(m, "commands_total", "Commands that have ended.", "status", apiv1.ExitStatus("").Values()...)
	m.limitHits = newTally(m, "limit_hits_total", "Commands that failed by a limit.", "limit",
		apiv1.ExitReasonTimedOut, apiv1.ExitReasonOutOfMemory, apiv1.ExitReasonCPUTimeLimit, apiv1.ExitReasonProcessLimit,
		apiv1.ExitReasonOutputLimit, apiv1.ExitReasonDiskFull, other)
	m.egressDecisions = newTally(m, "egress_decisions_total", "The gateways' decisions on look-ups and connections.", "outcome",
		egress.Allowed, egress.Learned, egress.Denied, egress.Failed)
	m.egressDenials = newTally(m, "egress_denials_total", "Those that were denials.", "reason",
		egress.NotAllowed, egress.DenyRule, egress.ClosedRange, egress.OverCeiling, egress.NameMismatch, egress.NameMissing, egress.OverLimit,
		egress.Unsupported, other)
}

// Operation counts one that has ended.
func (m *Metrics) Operation(sandbox store.Sandbox, op store.Operation, took time.Duration) {
	if m == nil {
		return
	}
	action := oneOf(op.Action, actions)
	if m.operations.WithLabelValues(action, outcomeOf(op.Outcome.Failure)).Inc(); op.Outcome.Failure != nil {
		return
	}
	if m.operationSeconds.WithLabelValues(action).Observe(took.Seconds()); op.Action != store.Create {
		return
	}
	source := "template"
	switch {
	case op.SnapshotID != "":
		source = "snapshot"
	case op.Outcome.FromPool:
		source = "pool"
		m.poolClaims.add("hit")
	case !op.Options.NoPool && len(sandbox.Volumes) == 0:
		m.poolClaims.add("miss")
	}
	m.createSeconds.WithLabelValues(sandbox.Runtime.Name, source).Observe(took.Seconds())
	for _, stage := range op.Outcome.Stages {
		m.stageSeconds.WithLabelValues(stage.Name).Observe(stage.Took.Seconds())
	}
}

func outcomeOf(failure *errs.Error) string {
	switch {
	case failure == nil:
		return succeeded
	case failure.Class.BlamesCaller():
		return rejected
	default:
		return failed
	}
}

// Ending counts a machine that has ended by itself.
func (m *Metrics) Ending(cause string) {
	if m != nil {
		m.endings.add(cause)
	}
}

// Exit counts a command's. The limit is the guest's word, or empty.
func (m *Metrics) Exit(status apiv1.ExitStatus, limit apiv1.ExitReason) {
	if m == nil {
		return
	} else if m.commands.add(string(status)); limit != "" {
		m.limitHits.add(string(limit))
	}
}

// Decision counts a gateway's.
func (m *Metrics) Decision(d egress.Decision) {
	if m == nil || d.Secret != "" { // which is the use of a connection that has been counted
		return
	} else if m.egressDecisions.add(string(d.Outcome)); d.Outcome == egress.Denied {
		m.egressDenials.add(string(d.Reason))
	}
}
