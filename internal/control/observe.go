package control

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/hutch-sandbox/hutch/internal/audit"
	"github.com/hutch-sandbox/hutch/internal/metrics"
	"github.com/hutch-sandbox/hutch/internal/store"
	"github.com/hutch-sandbox/hutch/internal/timing"
	"github.com/hutch-sandbox/hutch/internal/tracing"
)

// Subject says, by their IDs, whom and what a request is about. Each may be empty.
type Subject struct{ Project, Actor, Sandbox string }

// introduce tells the front door whose request it has, as far as that is known.
func introduce(ctx context.Context, project, tokenID string) {
	origin := originOf(ctx)
	if origin.Identified == nil || project == "" {
		return
	} else if sandboxID.check("", origin.SandboxID) != nil {
		origin.SandboxID = ""
	}
	origin.Identified(Subject{project, cmp.Or(tokenID, audit.Admin), origin.SandboxID})
}

// logFor names the request that a line is about.
func (c *Control) logFor(ctx context.Context) *slog.Logger {
	return c.log.With("request", originOf(ctx).RequestID)
}

// observeOperation takes one that has ended, and is yet to be stored so.
func (c *Control) observeOperation(sandbox store.Sandbox, op store.Operation, watch *timing.Watch, failure error) {
	took := time.Since(watch.Began())
	c.countAs(sandbox.ID, op.Outcome.SandboxState)
	c.options.Metrics.Operation(sandbox, op, took)
	if op.Action == store.Create && failure == nil {
		c.history.noteCreate(took, op.Outcome.FromPool)
	}
	c.logOperation(op, failure, c.traceOperation(sandbox, op, watch))
}

func (c *Control) logOperation(op store.Operation, failure error, trace string) {
	level, message, line := slog.LevelInfo, "an operation succeeded", []slog.Attr{
		slog.String("sandbox", op.SandboxID), slog.String("action", string(op.Action)), slog.Duration("took", op.CompletedAt.Sub(op.StartedAt)),
		slog.String("cause", op.Options.Cause), slog.String("request", op.Options.By.RequestID), slog.String("project", op.ProjectID),
		slog.String("operation_id", op.ID), slog.String("trace", trace),
	}
	if classified := op.Outcome.Failure; classified != nil {
		level, message = slog.LevelWarn, "an operation failed"
		line = append(line, slog.String("class", metrics.ClassName(classified.Class)), slog.String("reason", classified.Detail("reason")))
		// The others may quote a template's commands and their output, and the caller has their text.
		if !classified.Class.BlamesCaller() {
			line = append(line, slog.String("error", failure.Error()))
		}
	}
	c.log.LogAttrs(context.Background(), level, message, slices.DeleteFunc(line, func(a slog.Attr) bool { return a.Value.String() == "" })...)
}

// traceOperation returns the ID of the trace, if there is one.
func (c *Control) traceOperation(sandbox store.Sandbox, op store.Operation, watch *timing.Watch) string {
	tracer := c.options.Tracer
	span := tracer.Begin(tracing.Parse(op.Options.By.Traceparent))
	if !span.Sampled {
		return ""
	}
	span.Name, span.Began, span.Ended = "sandbox "+string(op.Action), watch.Began(), time.Now()
	span.Attributes = []slog.Attr{
		slog.String("hutch.sandbox_id", sandbox.ID), slog.String("hutch.operation_id", op.ID), slog.String("hutch.project", op.ProjectID),
		slog.String("hutch.runtime", sandbox.Runtime.Name), slog.String("hutch.cause", op.Options.Cause),
	}
	if op.Action == store.Create {
		span.Attributes = append(span.Attributes, slog.String("hutch.template_digest", sandbox.TemplateDigest), slog.Bool("hutch.from_pool", op.Outcome.FromPool))
	}
	if failure := op.Outcome.Failure; failure != nil {
		span.Failed, span.Attributes = true, append(span.Attributes, slog.String("error.type", metrics.ClassName(failure.Class)))
	}
	tracer.Record(span)
	for _, lap := range watch.Laps() {
		stage := tracer.Begin(span.Context)
		stage.Name, stage.Began, stage.Ended = lap.Name, lap.Began, lap.Ended
		tracer.Record(stage)
	}
	return span.Trace()
}
