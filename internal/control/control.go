// Package control holds hutch's rules: who may do what, within which limits, and until when.
//
// The store is the truth. A request only records an operation; one worker for each sandbox then performs its operations
// in order, and is alone in writing its state. So whatever a dead server left unfinished, the next one finishes.
//
// A front door passes each request's token to Enter, and the context that it gets to every other method. Each of those checks
// for itself that the caller may make the call, and refuses a context that Enter did not give.
//
// Control.mu guards every entry, and is never held across a call to the store or the node.
package control

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/audit"
	"github.com/hutch-sandbox/hutch/internal/metrics"
	"github.com/hutch-sandbox/hutch/internal/node"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/secret"
	"github.com/hutch-sandbox/hutch/internal/store"
	"github.com/hutch-sandbox/hutch/internal/tracing"
	"github.com/hutch-sandbox/hutch/internal/webhook"
)

const (
	// Retention is how long operations, commands and idempotency keys are kept at least.
	Retention = 24 * time.Hour
	// DefaultIdleTimeout is the usual value of Options.IdleTimeout.
	DefaultIdleTimeout = 6 * time.Hour

	pruneInterval = time.Hour
	loadBatch     = 500
)

// Options are the operator's settings.
type Options struct {
	// IdleTimeout suspends a sandbox that names none. Zero means never.
	IdleTimeout time.Duration
	Templates   TemplateOptions
	Webhooks    WebhookOptions
	Vault       *secret.Vault
	Audit       *audit.Log
	Metrics     *metrics.Metrics
	Tracer      *tracing.Tracer
	// AuditRetention is how long records are kept. Zero means for ever.
	AuditRetention time.Duration
	// RequestsPerSecond is for the admin token, for each session, and for each project whose quota has none. Zero is the default.
	RequestsPerSecond uint32
	// Roster is nil on one machine.
	Roster Roster
	// Warnings, if set, checks the host and the runtimes in use.
	Warnings func(inUse []runtime.Kind) []apiv1.HostWarning
}

// Control is safe for concurrent use.
type Control struct {
	store   *store.Store
	node    *node.Node
	options Options
	log     *slog.Logger

	// lifetime ends the workers' calls. They outlive the requests that caused them, and any outage of the database.
	lifetime context.Context
	end      context.CancelFunc
	workers  sync.WaitGroup
	chores   sync.WaitGroup
	// serving ends as Close begins, and with it every wait for memory.
	serving     context.Context
	stopServing context.CancelCauseFunc

	starting       keyedMutex
	templates      templateState
	snapshots      snapshotState
	volumes        volumeState
	builds         buildState
	backup         atomic.Pointer[backupRun]
	deliveries     *webhook.Dispatcher
	visits         visitSet
	changes        changeLogs
	console        consoleUse
	rates, guesses rateLimits
	history        history
	startedAt      time.Time

	mu      sync.Mutex
	closing bool
	entries map[string]*entry
	census  census
	holders map[string][]*holder // by session
}

// Open takes over the recorded sandboxes, and resumes their operations.
func Open(ctx context.Context, records *store.Store, host *node.Node, options Options, log *slog.Logger) (*Control, error) {
	c := &Control{
		store: records, node: host, options: options, log: log,
		entries: map[string]*entry{}, holders: map[string][]*holder{},
		startedAt: store.Now(), history: history{began: levelsOf(apiv1.Host{})},
	}
	c.deliveries = webhook.NewDispatcher(records, options.Webhooks.Server, c.attemptDelivery, log)
	recorded := map[string]node.Record{}
	for before, more := "", true; more; {
		page, err := records.Sandboxes(ctx, store.AllProjects, before, loadBatch)
		if err != nil {
			return nil, err
		}
		for _, sandbox := range page {
			before, recorded[sandbox.ID] = sandbox.ID, node.Record{Runtime: sandbox.Runtime, Size: sandbox.Size, Policy: sandbox.Policy()}
			e := c.track(sandbox)
			e.orphaned, e.mask = sandbox.Lifetime.Ephemeral, c.recoverMask(sandbox.ProjectID, sandbox.ID, sandbox.Marked)
		}
		more = len(page) == loadBatch
	}
	host.ServeGateways(c.secretValue, c.recordDecision)
	if err := errors.Join(host.Recover(ctx, recorded), c.openSnapshots(ctx), c.openVolumes(ctx)); err != nil {
		return nil, err
	}
	c.lifetime, c.end = context.WithCancel(context.Background())
	c.lifetime = store.Patient(c.lifetime)
	c.serving, c.stopServing = context.WithCancelCause(context.Background())
	if err := errors.Join(c.openTemplates(ctx), c.resumeWatching(ctx)); err != nil {
		c.end()
		return nil, err
	}
	for id := range recorded {
		c.kick(id)
	}
	options.Metrics.WatchHost(c.survey)
	c.chores.Go(c.keepHistory)
	c.chores.Go(c.doChores)
	c.chores.Go(c.collectSnapshotsInTime)
	c.chores.Go(func() { c.deliveries.Run(c.lifetime) })
	return c, nil
}

func (c *Control) doChores() {
	prune := time.NewTimer(0)
	defer prune.Stop()
	for {
		select {
		case <-c.lifetime.Done():
			return
		case id := <-c.node.Endings():
			c.kick(id)
		case <-prune.C:
			if err := c.store.Prune(c.lifetime, time.Now().Add(-Retention)); err != nil {
				c.log.Error("cannot prune old records", "error", err)
			}
			if keep := c.options.AuditRetention; keep > 0 {
				if err := c.options.Audit.Prune(c.lifetime, time.Now().Add(-keep)); err != nil && c.lifetime.Err() == nil {
					c.log.Error("cannot prune the audit record", "error", err)
				}
			}
			prune.Reset(pruneInterval)
		}
	}
}

// Close lets the operations under way end, for as long as ctx allows. The rest stay recorded for the next server.
func (c *Control) Close(ctx context.Context) {
	c.mu.Lock()
	c.closing = true
	for _, e := range c.entries {
		e.disarm()
		e.notify()
	}
	c.mu.Unlock()
	c.stopServing(ErrClosing)
	c.store.StopWaiting()
	defer context.AfterFunc(ctx, c.end)()
	c.workers.Wait()
	c.end()
	c.chores.Wait()
}

// Quiet reports whether nothing needs a server: no build runs, nobody is at the console, no sandbox is in memory or being changed,
// and every event has been sent once. Those come last, since a change adds its events before it ends.
func (c *Control) Quiet() bool {
	return !c.builds.jobs.busy() && !c.console.recent() && c.sandboxesRest() && !c.owesFirstAttempt()
}

func (c *Control) sandboxesRest() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, e := range c.entries {
		if e.busy || e.state == store.Running || e.state == store.Paused {
			return false
		}
	}
	return true
}
